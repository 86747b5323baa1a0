"""`pack`: a run as one small file for others' reports, without its weights, images or texts."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from benchmark.reports.comparisons import find_runs
from benchmark.reports.kinds import kinds_of
from benchmark.reports.output import plain_name
from benchmark.reports.scores import Scores
from benchmark.runs.files import PACK_SUFFIX
from benchmark.runs.identity import DEFAULTS, run_name
from benchmark.runs.results import (
    COLUMNS,
    PROVENANCE,
    QUERIES,
    Outcomes,
    Query,
    encode_outcomes,
    encode_provenance,
    outcomes_file,
)
from benchmark.utils.storage import write_atomically


def write_packs(folders: Iterable[Path], out: Path) -> Iterator[Path]:
    """One for each finished run. The same run always gives the same name and the same bytes."""
    for run in find_runs(folders):
        name = plain_name(run_name(DEFAULTS | run.provenance.identity))
        path = out / plain_name(run.provenance.suite) / (name + PACK_SUFFIX)
        write_atomically(path, run.folder.read_bytes() if run.is_pack else _archive(run))
        yield path


def _archive(run: Scores) -> io.BytesIO:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in _members(run):
            undated = zipfile.ZipInfo(name)
            archive.writestr(undated, content, zipfile.ZIP_DEFLATED)
    return buffer


def _members(run: Scores) -> Iterator[tuple[str, bytes]]:
    """Only what is named here is shared. `config.yaml` is not, since it holds the user's paths."""
    provenance = run.provenance
    if provenance.weights_from:
        folder_name = Path(provenance.weights_from).name
        provenance = msgspec.structs.replace(provenance, weights_from=folder_name)
    yield PROVENANCE, encode_provenance(provenance)
    for name in COLUMNS:
        if (run.folder / name).exists():
            run.rows(name)  # Refuses a damaged file.
            yield name, (run.folder / name).read_bytes()
    if provenance.imported:
        return
    yield QUERIES, msgspec.json.Encoder().encode_lines(list(_queries_without_texts(run)))
    last_stage = len(run.tasks) - 1
    for stage in range(len(run.tasks)):
        boxes = _boxes_of_examples(run) if stage == last_stage else {}
        yield outcomes_file(stage), encode_outcomes(run.outcomes(stage) | boxes).getvalue()


def _queries_without_texts(run: Scores) -> Iterator[Query]:
    """Reports sort written expressions by their words, so their kinds take the words' place."""
    for (split, direction), queries in run.queries.items():
        is_written = direction == "box" and not queries[0].kind
        masks = kinds_of(queries) if is_written else {}
        for row, query in enumerate(queries):
            bare = Query(split, direction, query.task, query.image, kind=query.kind)
            if is_written:
                bare.kinds = tuple(kind for kind, mask in masks.items() if mask[row])
            yield bare


def _boxes_of_examples(run: Scores) -> Outcomes:
    """Those that a report draws on another run's thumbnails. The others become zeros."""
    outcomes = {}
    for (split, direction), queries in run.queries.items():
        boxes = run.outcome(len(run.tasks) - 1, split, direction, "boxes")
        if boxes is not None:
            is_example = np.array([query.thumbnail is not None for query in queries])
            outcomes[f"{split}/{direction}/boxes"] = np.where(is_example[:, None, None], boxes, 0)
    return outcomes
