"""`import`: a result file of the authors' code becomes a run that `report` reads."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from benchmark.data.annotations import read_json
from benchmark.data.examples import SUPER_CATEGORIES
from benchmark.errors import BenchmarkError
from benchmark.runs.folder import RunFolder
from benchmark.runs.recall import KS, SummaryRow
from benchmark.runs.results import Provenance
from benchmark.utils.csv_text import csv_text
from benchmark.utils.storage import file_digest

_Index = Annotated[int, Meta(ge=0, lt=len(SUPER_CATEGORIES))]
_Score = Annotated[float, Meta(ge=0, le=100)]
_File = dict[_Index, dict[str, dict[str, dict[_Index, tuple[_Score, _Score, _Score]]]]]
_Cells = dict[tuple[str, str], dict[tuple[int, int], list[float]]]

_SUITES = {"refcoco": "refcoco", "refcoco+": "refcoco+", "refcocog": "refcocog", "mscoco": "coco"}


def import_results(path: Path, out: Path) -> list[Path]:
    """A folder for each data set in the file: `out` itself if there is only one."""
    found: dict[str, _Cells] = {}
    for stage, name, split, task, scores in _entries(read_json(path, _File)):
        is_retrieval = name == "mscoco"
        full_score = 100 if is_retrieval else 1  # Grounding scores are fractions.
        if name not in _SUITES or task > stage or max(scores) > full_score:
            raise BenchmarkError(f"{path}: stage {stage}, {name}, task {task} is no valid result.")
        # In retrieval, what stands in the split's place is the direction.
        key = ("val", split) if is_retrieval else (split, "box")
        cells = found.setdefault(_SUITES[name], {}).setdefault(key, {})
        cells[stage, task] = [score * (100 / full_score) for score in scores]
    if not found:
        raise BenchmarkError(f"{path} holds no results.")
    folders = {suite: out / suite if len(found) > 1 else out for suite in found}
    for suite, folder in folders.items():
        _write(found[suite], suite, path, folder)
    return list(folders.values())


def _entries(content: _File) -> Iterator[tuple[int, str, str, int, Sequence[float]]]:
    """The stage, data set, split, task and R@1, 5 and 10 of each result."""
    for stage, data_sets in content.items():
        for name, splits in data_sets.items():
            for split, tasks in splits.items():
                for task, scores in tasks.items():
                    yield stage, name, split, task, scores


def _write(found: _Cells, suite: str, source: Path, path: Path) -> None:
    last_stage = max(stage for cells in found.values() for stage, _ in cells)
    tasks = list(SUPER_CATEGORIES[: last_stage + 1])
    identity = {"method": source.stem, "digest.imported file": file_digest(source)}
    recall_rows = []
    summary_rows = []
    for key, cells in found.items():
        recall = np.full((len(KS), len(tasks), len(tasks)), np.nan)
        for (stage, task), scores in sorted(cells.items()):
            recall[:, stage, task] = scores
            recall_rows += [
                (*key, stage, tasks[task], *cell, "") for cell in zip(KS, scores, strict=True)
            ]
        summary_rows += [SummaryRow.from_recall(key, k, r) for k, r in zip(KS, recall, strict=True)]
    provenance = Provenance(
        label=source.stem,
        suite=suite,
        recipe="authors' code",
        backbone="CLIP ViT-B-16" if suite == "coco" else "GLIP-T(A)",
        generated_data=False,
        imported=True,
        tasks=tasks,
        identity=identity,
    )
    folder = RunFolder(path, identity)
    folder.stored()  # refuses a folder that holds anything else
    with folder.locked():
        folder.write_provenance(provenance)
        folder.write_csv("recall.csv", recall_rows)
        folder.write("summary.csv", csv_text(SummaryRow._fields, summary_rows).encode())
        provenance.stages_done = len(tasks)
        folder.write_provenance(provenance)
