"""Many runs as pandas frames. Each begins with the columns that say which run a row is from."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from benchmark.reports.comparisons import shown_value
from benchmark.reports.scores import Scores
from benchmark.runs.recall import KS, Key
from benchmark.runs.results import COLUMNS

_NAMED_ANYWAY = ("method", "seed", "backbone", "recipe", "task order")


def _plain(name: str, value: Any) -> Any:
    """A value that a cell can hold and a frame can group by."""
    if name.startswith("digest.") and value:
        return shown_value(name, value)
    return ", ".join(map(str, value)) if isinstance(value, list) else value


def _descriptions(runs: Sequence[Scores]) -> list[dict[str, Any]]:
    """Each run's names, and every setting in which the runs differ."""
    names = dict.fromkeys(
        name for run in runs for name in run.identity if name not in _NAMED_ANYWAY
    )
    settings = [{name: _plain(name, run.identity.get(name)) for name in names} for run in runs]
    varying = [name for name in names if any(own[name] != settings[0][name] for own in settings)]
    return [
        {
            "run": str(run.folder),
            "method": run.identity["method"],
            "label": run.provenance.label,
            "suite": run.provenance.suite,
            "backbone": run.provenance.backbone,
            "recipe": run.provenance.recipe,
            "seed": run.identity["seed"],
            **{name: own[name] for name in varying},
        }
        for run, own in zip(runs, settings, strict=True)
    ]


def _frame(runs: Sequence[Scores], rows_of: Callable[[Scores], Any]) -> pd.DataFrame:
    """`rows_of` gives one run's rows, in any form that a frame can be made of."""
    parts = [pd.DataFrame(rows_of(run)) for run in runs]
    described = pd.DataFrame(_descriptions(runs))
    repeated = described.loc[described.index.repeat([len(part) for part in parts])]
    rows = pd.concat(parts, ignore_index=True)
    return pd.concat([repeated.reset_index(drop=True), rows], axis="columns")


def results(runs: Sequence[Scores]) -> pd.DataFrame:
    def rows_of(run: Scores) -> Iterable[dict[str, Any]]:
        provenance = run.provenance
        costs = {
            "parameters": run.parameters_per_task,
            "kept_bytes": math.nan if provenance.kept_bytes is None else provenance.kept_bytes,
            "training_seconds": run.training_seconds,
            "seconds": run.seconds,
        }
        for (split, direction), by_k in run.summary.items():
            for k, columns in by_k.items():
                yield {"split": split, "direction": direction, "k": k, **columns, **costs}

    return _frame(runs, rows_of)


def recall(runs: Sequence[Scores]) -> pd.DataFrame:
    def rows_of(run: Scores) -> Iterable[dict[str, Any]]:
        for (split, direction), matrix in run.recall.items():
            for k, stage, task in np.argwhere(~np.isnan(matrix)):
                cell = {"stage": stage, "task": run.tasks[task], "k": KS[k]}
                yield {
                    "split": split,
                    "direction": direction,
                    **cell,
                    "recall": matrix[k, stage, task],
                }

    return _frame(runs, rows_of)


def losses(runs: Sequence[Scores]) -> pd.DataFrame:
    def rows_of(run: Scores) -> pd.DataFrame:
        listed = [] if run.provenance.imported else run.losses()
        return pd.DataFrame(listed, columns=list(COLUMNS["losses.csv"])).astype(
            COLUMNS["losses.csv"]
        )

    return _frame(runs, rows_of)


def queries(runs: Sequence[Scores]) -> pd.DataFrame:
    """As they fared after the last stage."""

    def of_split(run: Scores, key: Key) -> pd.DataFrame:
        named = ("split", "direction", "task", "image", "text")
        frame = pd.DataFrame({name: [getattr(q, name) for q in run.queries[key]] for name in named})
        last = len(run.tasks) - 1
        routes = run.outcome(last, *key, "route")
        # A route of -1, to the frozen model, takes the last of these.
        frame["route"] = None if routes is None else np.array([*run.tasks, None])[routes]
        for name in ("rank", "true_task_rank", "score"):
            frame[name] = run.outcome(last, *key, name)
        return frame

    def rows_of(run: Scores) -> pd.DataFrame | None:
        if run.provenance.imported:
            return None
        return pd.concat([of_split(run, key) for key in run.queries])

    return _frame(runs, rows_of)
