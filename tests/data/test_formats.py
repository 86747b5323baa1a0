import json
import pickle
import shutil
from pathlib import Path

import pytest

from benchmark.data.readers import unc
from benchmark.data.readers.instances import PhotoTasks
from benchmark.data.readers.search import Search
from tests.support import formats
from tests.support.commands import call, refusal, results_of, rows, run

WRITERS = {
    "retrieval": {
        "coco": [
            formats.coco,
            lambda root: formats.coco(root, 2017),
            formats.karpathy,
            formats.albef,
            formats.paper,
        ],
        "own": [formats.table, formats.json_lines],
    },
    "grounding": {
        "refcoco": [formats.mdetr, formats.unc],
        "own": [formats.table, formats.json_lines],
    },
}


@pytest.mark.parametrize(("track", "backbone"), [("retrieval", "siglip"), ("grounding", "owlvit")])
def test_every_format_gives_the_same_counts_and_results(small, tmp_path, track, backbone):
    counts, results = [], []
    for suite, writers in WRITERS[track].items():
        for write in writers:
            formats.save_photos(root := tmp_path / f"data{len(counts)}")
            chosen = {
                "suite": formats.own_suite(track) if suite == "own" else suite,
                "data": write(root),
            }
            status, out, _ = call("data", "inspect", "--csv", **chosen)
            assert status == 0
            counts.append(out)
            results.append(
                results_of(run(small(backbone, "zero_shot", **chosen), f"run{len(counts)}"))
            )
    tasks = ("vehicle", "animal", "person")
    expected = [
        f"{split},{task},3,{n}" for split, n in (("train", 9), ("val", 6)) for task in tasks
    ]
    assert counts[0].splitlines() == ["split,task,images,queries", *expected]
    assert all(count == counts[0] for count in counts)
    assert all(result == results[0] for result in results)


def test_the_error_lists_what_was_looked_for(root):
    message = refusal("data", "inspect", suite="coco", data=root)
    for name in ("retrieval_val2014", "dataset_coco", "coco_karpathy_test", "captions_val2017"):
        assert f"{name}.json" in message


def test_of_several_layouts_the_first_is_taken_and_named(root):
    formats.karpathy(formats.coco(root))
    _, out, err = call("data", "inspect", suite="coco", data=root)
    assert "Reading Karpathy annotations, in preference to: COCO 2014" in err
    assert "val split has 9 images; the official set has 5,000" in out


def test_refcoco_needs_only_train2014_wherever_it_lies(root):
    formats.unc(root)
    (target := root / "images/mscoco/images/train2014").mkdir(parents=True)
    for path in list(root.glob("*2014/*.jpg")):
        path.rename(target / path.name.replace("val", "train"))
    assert call("data", "inspect", suite="refcoco", data=root)[0] == 0


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_the_karpathy_suite_is_one_task_that_keeps_images_without_objects(small, root):
    def make_test_split(content):
        for image in content["images"]:
            image["split"] = {"val": "test", "restval": "val"}.get(image["split"], image["split"])

    edit(formats.karpathy(root) / "dataset_coco.json", make_test_split)
    edit(
        root / "annotations/instances_val2014.json",
        lambda c: c.update(annotations=c["annotations"][4:]),
    )
    _, out, err = call("data", "inspect", "--csv", suite="coco", data=root)
    assert "test,vehicle,2,4" in out
    assert "val," not in out
    assert "Left out 1 test images without an object" in err
    shutil.rmtree(root / "annotations")
    shutil.rmtree(root / "train2014")
    recall = rows(run(small("siglip", "zero_shot", suite="karpathy", data=root)) / "recall.csv")
    assert {(r["task"], r["direction"], r["queries"]) for r in recall} == {
        ("all", "i2t", "9"),
        ("all", "t2i", "18"),
    }


def test_a_missing_instances_file_is_not_taken_for_images_without_objects(root):
    (formats.karpathy(root) / "annotations/instances_train2014.json").unlink()
    assert "both official splits" in refusal("data", "inspect", suite="coco", data=root)


def test_changed_annotations_are_read_again(root):
    formats.coco(root)
    assert "val,person,3,6" in call("data", "inspect", "--csv", suite="coco", data=root)[1]
    edit(root / "annotations/captions_val2014.json", lambda content: content["annotations"].pop(0))
    assert call("data", "inspect", "--csv", suite="coco", data=root)[1].count(",3,5") == 1


@pytest.mark.parametrize(
    "content", [b"", b"<html>", b'{"images": [{"id": 1}]}', b'{"a":' * 10**5, b"\xff\xfe{"]
)
def test_a_broken_file_is_named(root, content):
    (formats.coco(root) / "annotations/captions_val2014.json").write_bytes(content)
    assert "captions_val2014.json" in refusal("data", "inspect", suite="coco", data=root)


class _Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_pickle_that_would_run_code_is_refused(root):
    (formats.unc(root) / "refcoco/refs(unc).p").write_bytes(pickle.dumps([_Payload()]))
    assert "could run code" in refusal("data", "inspect", suite="refcoco", data=root)
    assert not Path("ran").exists()


def test_real_tasks_agree_with_pycocotools_and_the_manifest(samples):
    from pycocotools.coco import COCO

    path = samples / "coco-sample/annotations/instances_val2017.json"
    task_of, coco = PhotoTasks([path]), COCO(path)
    manifest = {int(r["image_id"]): r["task"] for r in rows(samples / "coco-sample/manifest.csv")}
    for image in coco.getImgIds():
        boxes = coco.loadAnns(coco.getAnnIds(image, iscrowd=False))
        largest = min(boxes, key=lambda box: (-box["bbox"][2] * box["bbox"][3], box["id"]))
        assert (
            task_of(image) == coco.cats[largest["category_id"]]["supercategory"] == manifest[image]
        )


@pytest.mark.parametrize(
    ("suite", "source", "target", "expected"),
    [
        ("refcoco", "unc/refcoco", "refcoco", "train,person,1,3"),
        ("karpathy", "karpathy/dataset_coco.json", "dataset_coco.json", "test,all,1,5"),
        ("karpathy", "albef/coco_test.first20.json", "coco_test.json", "test,all,20,100"),
        ("coco", "coco", "annotations", "val,person,"),
    ],
)
def test_real_excerpts_are_read(samples, tmp_path, suite, source, target, expected):
    (tmp_path / target).symlink_to(samples / "formats" / source)
    assert expected in call("data", "inspect", "--csv", suite=suite, data=tmp_path)[1]


@pytest.mark.parametrize("names_restart", [False, True])
def test_ids_that_restart_in_each_split_are_no_leak(root, names_restart):
    for seed, (split, category) in enumerate([("train", 1), ("val", 1)]):
        images = [
            {
                "id": n,
                "file_name": f"{'' if names_restart else split}{n}.jpg",
                "width": 80,
                "height": 60,
            }
            for n in (0, 1)
        ]
        boxes = [
            {"id": n, "image_id": n, "category_id": (n + seed) % 2 + category, "bbox": [1] * 4}
            for n in (0, 1)
        ]
        categories = [{"id": 1, "supercategory": "round"}, {"id": 2, "supercategory": "flat"}]
        captions = [{"image_id": n, "caption": "a"} for n in (0, 0, 1)]
        formats.save_json(
            root / f"captions_{split}2017.json", {"images": images, "annotations": captions}
        )
        formats.save_json(
            root / f"instances_{split}2017.json",
            {"images": images, "annotations": boxes, "categories": categories},
        )
        (root / f"{split}2017").mkdir()
        for image in images:
            formats.photo(2 * seed + image["id"]).save(root / f"{split}2017" / image["file_name"])
    status, out, _ = call("data", "inspect", "--csv", suite="coco", data=root)
    assert (status, out.split()[1:]) == (
        0,
        ["train,flat,1,1", "train,round,1,2", "val,flat,1,2", "val,round,1,1"],
    )


def test_one_id_for_two_photos_of_a_split_is_refused(root):
    path = formats.coco(root) / "annotations/captions_val2014.json"
    edit(path, lambda content: content["images"][1].update(id=content["images"][0]["id"]))
    assert "to two photos" in refusal("data", "inspect", suite="coco", data=root)


def test_an_empty_super_category_is_named(root):
    path = formats.coco(root) / "annotations/instances_val2014.json"
    edit(path, lambda content: content["categories"][0].update(supercategory=" "))
    assert "empty `supercategory`" in refusal("data", "inspect", suite="coco", data=root)


def test_a_python_2_pickle_keeps_its_accents(root):
    path = formats.unc(root) / "refcoco/refs(unc).p"
    references = pickle.loads(path.read_bytes())[:1]
    references[0]["sentences"] = [{"sent": "café"}]
    # Python 2 writes a `str` as bytes, under another opcode.
    path.write_bytes(pickle.dumps(references, 2).replace(b"X\5\0\0\0caf", b"U\5caf"))
    assert b"U\5caf" in path.read_bytes()
    assert [r.words for r in unc.find(Search(root), "refcoco").read().records] == ["café"]
