"""How large the published data sets are, for `data inspect` to compare with."""

from benchmark.data.examples import SUPER_CATEGORIES

# Expressions of each task, in the order of SUPER_CATEGORIES.
_TEST_EXPRESSIONS = {
    ("refcoco", "val"): (73, 27, 44, 255, 210, 306, 474, 783, 740, 1106, 1318, 5498),
    ("refcoco", "testA"): (5, 31, 6, 23, 27, 6, 35, 87, 39, 66, 59, 5273),
    ("refcoco", "testB"): (83, 27, 101, 186, 248, 346, 466, 578, 672, 1140, 1248, 0),
    ("refcoco+", "val"): (67, 30, 41, 258, 201, 287, 462, 773, 752, 1021, 1298, 5568),
    ("refcoco+", "testA"): (5, 30, 6, 21, 27, 6, 36, 87, 40, 67, 61, 5340),
    ("refcoco+", "testB"): (80, 23, 95, 188, 237, 336, 441, 554, 663, 1033, 1239, 0),
    ("refcocog", "val"): (48, 81, 82, 139, 134, 162, 299, 517, 541, 374, 743, 1776),
    ("refcocog", "test"): (74, 184, 132, 251, 326, 256, 445, 1166, 1053, 753, 1485, 3477),
}
_TRAINING_EXPRESSIONS = {"refcoco": 120_624, "refcoco+": 120_191, "refcocog": 80_512}
_KARPATHY_IMAGES = {"train": 113_287, "val": 5_000, "test": 5_000}
_IMAGES = {
    "COCO 2014": {"train": 82_783, "val": 40_504},
    "COCO 2017": {"train": 118_287, "val": 5_000},
    "Karpathy": _KARPATHY_IMAGES,
    "ALBEF": _KARPATHY_IMAGES,
}


def expressions(source: str, split: str, task: str) -> int | None:
    counts = _TEST_EXPRESSIONS.get((source, split), ())
    return dict(zip(SUPER_CATEGORIES, counts, strict=False)).get(task)


def split_size(source: str, layout: str, split: str) -> int | None:
    """Expressions in grounding; images in retrieval, those without an object included."""
    if source in _TRAINING_EXPRESSIONS and split == "train":
        return _TRAINING_EXPRESSIONS[source]
    return sum(_TEST_EXPRESSIONS.get((source, split), ())) or _IMAGES.get(layout, {}).get(split)
