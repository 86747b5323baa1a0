"""Writes the manifest of a data folder: `python -m tests.support.manifests FOLDER OUT.csv`."""

import csv
import sys
from collections import defaultdict
from pathlib import Path

from benchmark.data.manifest import fingerprint, subjects_of
from benchmark.data.photos import open_image
from benchmark.data.readers import user_table
from tests.support.commands import rows

COLUMNS = ("image", "task", "split", "width", "height", "texts_digest", "fingerprint")


def write_manifest(folder, path):
    with_boxes = "x" in rows(folder / "table.csv")[0]
    records = defaultdict(list)
    for record in user_table.layout(folder, with_boxes).read().records:
        records[record.photo, record.split].append(record)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        for name, split in sorted(records):
            image = open_image(str(folder / name))
            for task, digest in subjects_of(records[name, split]):
                writer.writerow([name, task, split, *image.size, digest, fingerprint(image).hex()])


if __name__ == "__main__":
    write_manifest(*map(Path, sys.argv[1:]))
