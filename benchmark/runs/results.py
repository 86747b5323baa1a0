"""The stored form of a run's results. Reading it needs no model and no data."""

import csv
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmark.errors import BenchmarkError
from benchmark.runs.files import files_of, intact

FORMAT = 1
PROVENANCE = "provenance.json"
CONFIG = "config.yaml"
QUERIES = "queries.jsonl"
ONE_PHOTO = "Nothing can be learned from a task's single training photo"
TRAINS_BACKBONE = "trains the backbone"
KEEPS_EXAMPLES = "keeps examples"
USES_OTHER_DATA = "uses other data"
RETENTION = "retention"  # In the outcomes' names, "retention/SET" stands in a split's place.
BOX_COLOURS = ("blue", "cyan", "red", "green", "pink")  # of the five best, as in the paper
_SMALL_OUTCOMES = (
    "rank", "true_task_rank", "route", "transfer_rank", "stale_rank", "retention_rank",
)  # fmt: skip

# The columns of each CSV file that is read back, with the type of their cells.
COLUMNS: dict[str, dict[str, type]] = {
    "recall.csv": {
        "split": str, "direction": str, "stage": int, "task": str, "k": int, "recall": float,
        "queries": float,
    },
    "summary.csv": {
        "split": str, "direction": str, "k": int, "final": float, "average": float,
        "forgetting": float, "pooled": float, "routing_cost": float,
    },
    "routing.csv": {
        "split": str, "modality": str, "stage": int, "task": str, "accuracy": float, "queries": int,
    },
    "retention.csv": {"set": str, "direction": str, "k": int, "recall": float, "queries": int},
    "losses.csv": {"stage": int, "task": str, "epoch": int, "loss": str, "value": float},
    "timing.csv": {"phase": str, "items": int, "seconds": float},
}  # fmt: skip

Loss = tuple[int, str, int, str, float]  # stage, task, epoch, name, value
Outcomes = dict[str, NDArray[Any]]  # "split/direction/name" -> a row a query


class Provenance(msgspec.Struct, kw_only=True):
    """`provenance.json`: which run this is, how it was computed, and how far it has got."""

    format: int = FORMAT
    label: str
    privilege: str | None = None  # how it breaks the protocol, if it is such a control
    marks: list[str] = []  # whether it trains the backbone, keeps examples or uses other data
    suite: str
    recipe: str
    backbone: str
    generated_data: bool
    tasks: list[str]
    stages_done: int = 0
    imported: bool = False  # from recall alone, so without queries or outcomes
    weights_from: str | None = None  # the run that trained them, if it was another
    trained_parameters: dict[str, int] = {}
    kept_bytes: int | None = None  # weights, statistics, keys and examples, after the last task
    left_out: dict[str, int] = {}
    texts_cut: dict[str, int] = {}
    identity: dict[str, Any]  # the settings and digests that make this run what it is
    customised: list[str] = []  # the settings that the user changed
    from_suite_file: list[str] = []  # the settings that the user's own suite file changed
    ignored: list[str] = []  # the settings that had no effect
    untrainable_tasks: list[str] = []  # in retrieval, those of one photo, with nothing to contrast
    unsaved_state: str | None = None  # a digest of the method's plain attributes, for resuming
    weights_revision: str | None = None  # of the backbone's repository on the hub
    finished_at: datetime | None = None
    environments: list[dict[str, Any]] = []  # more than one if it was resumed in another

    @property
    def finished(self) -> bool:
        return self.stages_done == len(self.tasks)


class Query(msgspec.Struct, omit_defaults=True, gc=False):
    """A line of `queries.jsonl`."""

    split: str
    direction: str
    task: str
    image: str
    text: str | None = None
    spans: tuple[tuple[int, int], ...] | None = None
    box: tuple[float, float, float, float] | None = None
    size: tuple[int, int] | None = None
    kind: str | None = None  # of a generated expression
    kinds: tuple[str, ...] | None = None  # of a written one, in a pack, which has no texts
    thumbnail: str | None = None
    copy_of: str | None = None  # the first image of the split that has the same bytes


def outcomes_file(stage: int) -> str:
    return f"outcomes/stage-{stage:02}.npz"


def encode_outcomes(outcomes: Outcomes) -> io.BytesIO:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **outcomes)
    return buffer


def encode_provenance(provenance: Provenance) -> bytes:
    return msgspec.json.format(msgspec.json.encode(provenance)) + b"\n"


def read_provenance(folder: Path) -> Provenance:
    return _provenance(folder, files_of(folder))


def _provenance(folder: Path, files: Traversable) -> Provenance:
    path = folder / PROVENANCE
    if not (files / PROVENANCE).is_file():
        raise BenchmarkError(f"{folder} is not a run's folder: it has no {PROVENANCE}.")
    with intact(path):
        content = msgspec.json.decode((files / PROVENANCE).read_bytes(), type=dict[str, Any])
        if content.get("format") != FORMAT:
            raise BenchmarkError(f"{path} has format {content.get('format')}; this is {FORMAT}.")
        return msgspec.convert(content, Provenance)


class Results:
    """The stages of a run that are done."""

    def __init__(self, folder: Path) -> None:
        """`folder` may be a pack."""
        self.folder = folder
        self.is_pack = folder.is_file()
        self.files = files_of(folder)
        self.provenance = _provenance(folder, self.files)
        self.tasks = self.provenance.tasks[: self.provenance.stages_done]
        self._outcomes: dict[int, Outcomes] = {}

    @cached_property
    def queries(self) -> dict[tuple[str, str], list[Query]]:
        """By (split, direction), in the order of the outcomes' rows."""
        grouped: dict[tuple[str, str], list[Query]] = {}
        reached = set(self.tasks)
        path = self.folder / QUERIES
        with intact(path):
            listed = msgspec.json.Decoder(Query).decode_lines((self.files / QUERIES).read_bytes())
        for query in listed:
            if query.task in reached:
                grouped.setdefault((query.split, query.direction), []).append(query)
        last = self.outcomes(len(self.tasks) - 1)
        ranked = {name: len(ranks) for name, ranks in last.items() if name.endswith("/rank")}
        if ranked != {"/".join([*key, "rank"]): len(group) for key, group in grouped.items()}:
            raise BenchmarkError(
                f"{path} is damaged: it does not list the queries that were ranked."
            )
        return grouped

    @cached_property
    def task_of(self) -> dict[tuple[str, str], NDArray[np.int64]]:
        """The stage at which each query's task is learned."""
        stage = {task: index for index, task in enumerate(self.tasks)}
        return {
            key: np.array([stage[q.task] for q in group]) for key, group in self.queries.items()
        }

    def rows(self, name: str) -> list[dict[str, str]]:
        """A CSV file's rows, if it is as a run writes it."""
        columns = COLUMNS[name]
        with intact(self.folder / name):
            text = (self.files / name).read_bytes().decode("utf-8-sig")
            if not text.endswith(("\n", "\r")):
                raise ValueError("it is cut short")
            header, *lines = csv.reader(io.StringIO(text, newline=""))
            if header[: len(columns)] != list(columns):
                raise ValueError(f"its first line is not {','.join(columns)}. Was it saved anew?")
            for number, cells in enumerate(lines, 2):
                if len(cells) != len(header):
                    raise ValueError(f"row {number} has {len(cells)} cells")
                for cell, kind in zip(cells, columns.values(), strict=False):
                    kind(cell or "nan")  # raises ValueError if the cell is not of its type
        return [dict(zip(header, cells, strict=True)) for cells in lines]

    def losses(self) -> list[Loss]:
        """Of the stages that are done."""
        losses = []
        for row in self.rows("losses.csv"):
            stage = int(row["stage"])
            if stage < len(self.tasks):
                epoch = int(row["epoch"])
                losses.append((stage, self.tasks[stage], epoch, row["loss"], float(row["value"])))
        return losses

    def timing(self) -> dict[str, tuple[int, float]]:
        """The items and seconds of each phase."""
        rows = self.rows("timing.csv")
        return {row["phase"]: (int(row["items"]), float(row["seconds"])) for row in rows}

    def outcomes(self, stage: int) -> Outcomes:
        """All of a stage's outcomes but the boxes and their overlaps, which are large."""
        if stage not in self._outcomes:
            with self._open_outcomes(stage) as stored:
                names = [name for name in stored if name.rpartition("/")[2] in _SMALL_OUTCOMES]
                self._outcomes[stage] = {name: stored[name] for name in names}
        return self._outcomes[stage]

    def outcome(self, stage: int, split: str, direction: str, name: str) -> NDArray[Any] | None:
        """A row for each query of tasks 0..stage; None if there is none, or it was not routed."""
        if name in _SMALL_OUTCOMES:
            return self.outcomes(stage).get(f"{split}/{direction}/{name}")
        with self._open_outcomes(stage) as stored:
            values: NDArray[Any] | None = stored.get(f"{split}/{direction}/{name}")
        return values

    @contextmanager
    def _open_outcomes(self, stage: int) -> Iterator[Mapping[str, NDArray[Any]]]:
        name = outcomes_file(stage)
        with intact(self.folder / name), (self.files / name).open("rb") as file:
            yield np.load(file, allow_pickle=False)
