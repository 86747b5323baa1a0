"""`tune`: choose a method's settings on held-out training data. No test data is read."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import yaml
from msgspec.structs import replace

from benchmark.config import schema
from benchmark.config.classes import method_class
from benchmark.config.layer import Layer
from benchmark.config.resolve import resolve, resolve_data
from benchmark.config.yaml_files import plain_key
from benchmark.errors import BenchmarkError
from benchmark.runs.recall import summary_rows
from benchmark.runs.results import Results
from benchmark.settings import MACHINE_SPECIFIC, Settings
from benchmark.sweeps import search
from benchmark.sweeps.attempt import Failure, Outcome
from benchmark.sweeps.execution import execute
from benchmark.sweeps.grid import Job, job, read_axes
from benchmark.sweeps.search import Axis, Point
from benchmark.utils import progress
from benchmark.utils.csv_text import csv_text
from benchmark.utils.storage import write_atomically

BEST = "best.yaml"
TRIALS = "trials.csv"

_RATE = "train.rate"
_HOLDOUT = 0.25
# All other settings change the data, the score or the epochs, which every trial must share.
_SEARCHABLE = ("train.", "prompts.", "options.", "batch_size", "router", "route_by")
_OPENING = {BEST: "# Chosen by `tune`", TRIALS: "trial,"}


class Trial(NamedTuple):
    point: Point
    outcome: Outcome
    score: float | None  # final R@1 on the holdout, as the mean over directions


class Tuning:
    def __init__(
        self, flags: Mapping[str, Any], config: Path | None, listed: Sequence[str], trials: int
    ) -> None:
        """`listed` holds the NAME=VALUES words of --search."""
        self.flags = flags
        self.files, from_config = _without_search(config)
        self.holdout = resolve_data(self.flags, *self.files).dataset.holdout or _HOLDOUT
        self.base = self.settings({})
        method = method_class(self.base.method)
        if not method.trains:
            raise BenchmarkError(f"{method.label} trains nothing, so there is nothing to tune.")
        # A flag fixes a setting that the method would search. The rate's flag is its centre.
        fixed = set(map(plain_key, flags))
        from_method = {n: v for n, v in method.search.items() if plain_key(n) not in fixed}
        self.axes = self._axes(from_method | from_config | _read_listed(listed), trials)
        self.points = search.choose_points(self.axes, trials)

    def _axes(self, listed: Mapping[str, Sequence[Any]], trials: int) -> dict[str, Axis]:
        defaults = schema.flatten(self.base)
        axes = {}
        by_plain_name = {plain_key(name): name for name in defaults}
        for typed_name, values in listed.items():
            name = by_plain_name.get(plain_key(typed_name), typed_name)
            # Resolving gives each value its type, and refuses a wrong one or a misspelt name.
            typed = [schema.flatten(self.settings({name: value})).get(name) for value in values]
            if not name.startswith(_SEARCHABLE):
                raise BenchmarkError(
                    f"Every trial must have the same {name}, so it is not searched."
                )
            axes[name] = search.listed_axis(typed, defaults[name])
        if _RATE not in axes:
            axes = {_RATE: search.rate_axis(self.base.train.rate, trials, axes)} | axes
        return axes

    def settings(self, point: Point) -> Settings:
        """Of the trial at this point."""
        flags = {**self.flags, **point, "dataset.holdout": self.holdout}
        settings = resolve(flags, *self.files)
        # The score reads none of the further measures, which would only cost time.
        plain = replace(settings.eval, transfer=False, stale_index=False, retention=())
        return replace(settings, eval=plain)

    def jobs(self, points: Sequence[Point]) -> list[Job]:
        return [job(point, self.settings(point)) for point in points]

    def run(self, out: Path, slurm: Sequence[str] | None) -> Trial:
        """Run or resume the trials, write their table and the best one's settings."""
        _require_own_files(out)
        (out / BEST).unlink(missing_ok=True)  # It must never outlive the table that it came from.
        trials = self._try(self.points, out, slurm)
        self._write_trials(trials, out)
        _require_results(trials, tolerated=("diverged",))
        further = self._step_outwards(_best(trials).point)
        if further:
            trials += self._try([further], out, slurm)
            self._write_trials(trials, out)
            _require_results(trials, tolerated=("diverged", "refused"))  # The model has limits too.
        best = _best(trials)
        if best.point == further:
            progress.note("The best trial still lies at the edge of what was tried.")
        write_atomically(out / BEST, self._config_of(best, len(trials)).encode())
        return best

    def _try(self, points: Sequence[Point], out: Path, slurm: Sequence[str] | None) -> list[Trial]:
        outcomes = execute(self.jobs(points), out / "runs", slurm)
        return [Trial(p, o, _score(o)) for p, o in zip(points, outcomes, strict=True)]

    def _step_outwards(self, winner: Point) -> Point | None:
        """One more trial however many settings lie at an edge, so that methods stay equal."""
        further = dict(winner)
        for name, value in search.steps_outwards(self.axes, winner).items():
            try:
                self.settings({name: value})
            except BenchmarkError:  # The edge is the end of the setting's range.
                continue
            further[name] = value
        return further if further != winner else None

    def _write_trials(self, trials: Sequence[Trial], out: Path) -> None:
        rows = []
        for number, (point, outcome, score) in enumerate(trials, 1):
            values = [point[name] for name in self.axes]
            if isinstance(outcome, Failure):
                rows.append([number, *values, "", outcome.kind, ""])
            else:
                folder = outcome.relative_to(out.absolute()).as_posix()
                rows.append([number, *values, score, "finished", folder])
        header = ["trial", *self.axes, "score", "status", "run"]
        write_atomically(out / TRIALS, csv_text(header, rows).encode())

    def _config_of(self, best: Trial, trials: int) -> str:
        """What the user chose and what the search did. All else follows from the names."""
        for_test = {**self.flags, **best.point, "dataset.holdout": None}
        chosen = schema.flatten(resolve(for_test, *self.files, shared=True))
        names = {name: chosen[name] for name in ("method", "suite", "backbone", "recipe")}
        usual = schema.flatten(resolve(names))
        changed = {
            name: value
            for name, value in chosen.items()
            if name not in MACHINE_SPECIFIC and (name in best.point or value != usual.get(name))
        }
        content = yaml.safe_dump(schema.nest(names | changed), sort_keys=False, allow_unicode=True)
        return (
            f"{_OPENING[BEST]}: R@1 {best.score:.2f}, the best of {trials} trials "
            f"on a holdout of {self.holdout:g} of the training data.\n{content}"
        )


def _without_search(config: Path | None) -> tuple[list[Layer], dict[str, list[Any]]]:
    """A config file's ordinary settings, and the values that its `search` lists."""
    if config is None:
        return [], {}
    layer = Layer.read(config)
    content = {plain_key(name): value for name, value in layer.content.items()}
    listed = dict(read_axes(content.pop("search", None) or {}, layer.where))
    return [layer._replace(content=content)], listed


def _read_listed(words: Sequence[str]) -> dict[str, list[Any]]:
    listed = {}
    for word in words:
        name, _, text = word.partition("=")
        values = schema.parse_list(text, "--search")
        if not values:
            raise BenchmarkError(f"--search takes NAME=VALUE,VALUE,..., unlike {word!r}.")
        listed[name] = values
    return listed


def _require_own_files(out: Path) -> None:
    for name, opening in _OPENING.items():
        path = out / name
        if path.exists() and not path.read_bytes().startswith(opening.encode()):
            raise BenchmarkError(f"{path} was not written by `tune`. Choose another --out.")


def _score(outcome: Outcome) -> float | None:
    if isinstance(outcome, Failure):
        return None
    return mean(row.final for row in summary_rows(Results(outcome)) if row.k == 1)


def _require_results(trials: Sequence[Trial], tolerated: Sequence[str]) -> None:
    failures = [trial.outcome for trial in trials if isinstance(trial.outcome, Failure)]
    if any(failure.kind not in tolerated for failure in failures):
        raise BenchmarkError("A trial failed, so none is chosen. The same command carries on.")
    if len(failures) == len(trials):
        raise BenchmarkError("Every trial diverged. Centre the search on a lower --train.rate.")


def _best(trials: Sequence[Trial]) -> Trial:
    """A tie goes to the earlier trial, which is nearer the defaults."""
    return max(trials, key=lambda trial: -1 if trial.score is None else trial.score)
