"""One small set of examples, written in each annotation format."""

import csv
import json
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

SIZE = (80, 60)
CATEGORIES = {"vehicle": 3, "animal": 18, "person": 1}
_PAPER_CATEGORIES = {"person": 1, "vehicle": 2, "animal": 4}
_CATEGORY_LIST = [{"id": n, "name": s, "supercategory": s} for s, n in CATEGORIES.items()]
_WORDS = ["red", "blue", "small", "left", "right", "tall", "old", "café"]


class Item(NamedTuple):
    id: int
    split: str
    task: str
    texts: list
    box: list

    def name(self, year=2014):
        return f"COCO_{self.split}2014_{self.id:012}.jpg" if year == 2014 else f"{self.id:012}.jpg"

    def path(self, year=2014):
        return f"{self.split}{year}/{self.name(year)}"


ITEMS = [
    Item(
        90 + 7 * n,
        "train" if n % 2 else "val",
        task := list(CATEGORIES)[n % 3],
        [f"{_WORDS[(n + k) % 8]} {task}, number {n}" for k in range(2 + n % 2)],
        [2.5 + n, 4.0, 30.25, 20.0 + n],
    )
    for n in range(18)
]


def save_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def photo(seed, size=SIZE):
    blobs = np.random.RandomState(seed).randint(0, 256, (4, 4, 3)).astype(np.uint8)
    return Image.fromarray(blobs).resize(size)


def save_photos(root, year=2014):
    for item in ITEMS:
        (root / item.path(year)).parent.mkdir(parents=True, exist_ok=True)
        photo(item.id).save(root / item.path(year))


def _of(split):
    return [item for item in ITEMS if item.split == split]


def _images(items, year=2014):
    return [
        {"id": i.id, "file_name": i.name(year), "width": SIZE[0], "height": SIZE[1]} for i in items
    ]


def _instances(items, year=2014):
    def box(item, number, category, bbox, crowd=0):
        fields = {"id": number, "image_id": item.id, "category_id": category, "bbox": bbox}
        return fields | {
            "iscrowd": crowd,
            "area": 1 / bbox[2],
            "segmentation": [[0, 0, 1, 1, 2, 0]],
        }

    annotations = []
    for item in items:
        own = CATEGORIES[item.task]
        other = 18 if own == 1 else 1
        annotations += [
            box(item, 10 * item.id + 1, other, item.box),  # As large, with a higher id.
            box(item, 10 * item.id, own, item.box),
            box(item, 10 * item.id - 1, other, [0, 0, 5, 5]),
            box(item, 900_100_000_000 + item.id, other, [0, 0, *SIZE], crowd=1),
        ]
    return {
        "images": _images(items, year),
        "annotations": annotations,
        "categories": _CATEGORY_LIST,
    }


def _save_instances(root, year=2014):
    for split in ("train", "val"):
        save_json(root / f"annotations/instances_{split}{year}.json", _instances(_of(split), year))


def coco(root, year=2014):
    _save_instances(root, year)
    for split in ("train", "val"):
        pairs = [(item.id, text) for item in _of(split) for text in item.texts]
        captions = [
            {"id": n, "image_id": i, "caption": f"{t} \n"} for n, (i, t) in enumerate(pairs)
        ]
        content = {"images": _images(_of(split), year), "annotations": captions[::-1]}
        save_json(root / f"annotations/captions_{split}{year}.json", content)
    return root


def karpathy(root):
    _save_instances(root)
    images = [
        {
            "filepath": f"{item.split}2014",
            "filename": item.name(),
            "imgid": n,
            "cocoid": item.id,
            "split": "restval" if item.split == "train" and n % 4 == 1 else item.split,
            "sentences": [{"raw": text} for text in item.texts],
        }
        for n, item in enumerate(ITEMS)
    ]
    save_json(root / "dataset_coco.json", {"images": images})
    return root


def _lists(root, name, extra):
    train = [
        {"image": i.path(), "caption": text, "image_id": f"coco_{i.id}"} | extra(i)
        for i in _of("train")
        for text in i.texts
    ]
    save_json(root / name.format("train"), train)
    save_json(
        root / name.format("val"),
        [{"image": i.path(), "caption": i.texts} | extra(i) for i in _of("val")],
    )
    return root


def albef(root):
    _save_instances(root)
    return _lists(root, "coco_karpathy_{}.json", lambda item: {})


def paper(root):
    return _lists(
        root, "annotations/retrieval_{}2014.json", lambda i: {"category": _PAPER_CATEGORIES[i.task]}
    )


def mdetr(root):
    for split in ("train", "val"):
        images, annotations = [], []
        for item in _of(split):
            for text in item.texts:
                sizes = {"width": str(SIZE[0]), "height": str(SIZE[1])}
                entry = {"id": len(images), "original_id": item.id, "file_name": item.name()}
                target = {"image_id": len(images), "category_id": CATEGORIES[item.task]}
                images.append(entry | sizes | {"caption": text})
                annotations.append(target | {"bbox": item.box, "tokens_positive": [[0, len(text)]]})
        content = {"images": images, "annotations": annotations, "categories": _CATEGORY_LIST}
        save_json(root / f"mdetr_annotations/finetune_refcoco_{split}.json", content)
    return root


def unc(root):
    save_json(root / "refcoco/instances.json", _instances(ITEMS))
    references = [
        {
            "ann_id": 10 * item.id,
            "image_id": item.id,
            "file_name": item.name().replace(".jpg", "_3.jpg"),
            "split": item.split,
            "sentences": [{"raw": text.upper(), "sent": text} for text in item.texts],
        }
        for item in ITEMS
    ]
    (root / "refcoco/refs(unc).p").write_bytes(pickle.dumps(references, protocol=0))
    return root


HEADER = ["image", "text", "task", "split", "x", "y", "width", "height"]


def table_rows():
    return [
        [item.path(), text, item.task, item.split, *item.box]
        for item in ITEMS
        for text in item.texts
    ]


def table(root, rows=None, header=HEADER, encoding="utf-8", **dialect):
    with (root / "table.csv").open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **({"lineterminator": "\n"} | dialect)).writerows(
            [header, *(rows or table_rows())]
        )
    return root / "table.csv"


def json_lines(root):
    objects = (dict(zip(HEADER, row, strict=True)) for row in table_rows())
    (root / "table.jsonl").write_text("\n".join(map(json.dumps, objects)))
    return root / "table.jsonl"


def own_suite(track, more=""):
    backbone = "owlvit" if track == "grounding" else "siglip"
    Path("own.yaml").write_text(
        f"track: {track}\nbackbone: {backbone}\nepochs: 1\n{more}", encoding="utf-8"
    )
    return "own.yaml"
