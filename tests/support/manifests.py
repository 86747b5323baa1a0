"""Writes the manifest of a data folder: `python -m tests.support.manifests FOLDER OUT.csv`."""

import csv
import sys
from collections import defaultdict
from pathlib import Path

from benchmark.data.manifest import fingerprint, texts_digest
from benchmark.data.photos import open_image
from tests.support.commands import rows

COLUMNS = ("image", "task", "split", "width", "height", "texts_digest", "fingerprint")


def write_manifest(folder, path):
    texts = defaultdict(list)
    for row in rows(folder / "table.csv"):
        texts[row["image"], row["task"], row["split"]].append(row["text"])
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        for key in sorted(texts):
            image = open_image(str(folder / key[0]))
            writer.writerow([*key, *image.size, texts_digest(texts[key]), fingerprint(image).hex()])


if __name__ == "__main__":
    write_manifest(*map(Path, sys.argv[1:]))
