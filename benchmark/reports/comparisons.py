"""Which runs may stand in one table, and which of them repeat one experiment."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmark import catalog, progress, yaml_files
from benchmark.errors import BenchmarkError
from benchmark.reports.scores import Scores
from benchmark.runs.results import PROVENANCE
from benchmark.runs.tables import Key
from benchmark.settings import ROUTING
from benchmark.storage import digest

ROLES: dict[str, str] = yaml_files.read(catalog.PAPER)["roles"]

_TRAINING_DATA = "digest.train data"
_SOURCE = "digest.method source"
_REPEATS = ("seed", "order", "task order")
# These are expected to differ by method, so a label gives them only where the user chose them.
_METHODS_OWN = ("train.rate", "train.optimizer", "train.all_tasks", *ROUTING, "options.")
_OF_TRAINING = ("train.", "prompts.", "epochs", "batch_size", "dataset.train_cap", *ROUTING)
_LONGEST_VALUE = 40
# Beside the test data and the tasks, these decide what a score means.
_CONDITIONS = (
    "digest.weights",
    "eval.overlap",
    "eval.match",
    "model.architecture",
    "model.image_size",
    "model.annotated_spans",
)


def shown_value(name: str, value: Any) -> str:
    text = str(value)
    if name.startswith("digest."):
        return text[:10]
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


@dataclass
class Variant:
    """The runs of one method and settings, over seeds and orders."""

    runs: list[Scores]
    changes: dict[str, Any]  # from the method's least customised runs in this comparison
    unusual: dict[str, Any] = field(default_factory=dict)  # what else tells it from other rows

    @property
    def method(self) -> str:
        return str(self.runs[0].identity["method"])

    @property
    def source(self) -> str | None:
        """The digest of the method's code. Each version is a method of its own."""
        return self.runs[0].identity.get(_SOURCE)

    @property
    def label(self) -> str:
        settings = (self.unusual | self.changes).items()
        shown = ", ".join(
            f"{n.rpartition('.')[2]} {shown_value(n, value)}" for n, value in settings
        )
        return self.runs[0].provenance.label + (f" ({shown})" if shown else "")

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Those that had an effect on its runs, and are the same in all of them."""
        run = self.runs[0]
        skipped = {"method", *_REPEATS, *run.provenance.ignored}
        if not self.learns:  # Early runs do not list what they ignored.
            skipped |= {name for name in run.identity if name.startswith(_OF_TRAINING)}
        return {
            name: value
            for name, value in run.identity.items()
            if name not in skipped and not name.startswith("digest.")
        }

    @property
    def privilege(self) -> str | None:
        return self.runs[0].provenance.privilege

    @property
    def learns(self) -> bool:
        return bool(self.runs[0].provenance.trained_parameters)


class Comparison:
    def __init__(self, runs: Sequence[Scores]) -> None:
        self.first, self.about = runs[0], runs[0].provenance
        self.smoke_test = bool(self.first.identity["dataset.smoke_test"])
        self.keys: list[Key] = list(dict.fromkeys(key for run in runs for key in run.summary))
        self.keys = [key for key in self.keys if all(key in run.summary for run in runs)]
        by_method = defaultdict(list)
        for run in runs:
            by_method[run.identity["method"], run.identity.get(_SOURCE)].append(run)
        self.variants = [variant for own in by_method.values() for variant in _variants(own)]
        self.variants.sort(key=lambda variant: (variant.learns, _size_rank(variant.method)))
        self.main = [variant for variant in self.variants if not variant.changes]
        for variant in self.main:
            variant.unusual = {
                name: value
                for name, value in variant.settings.items()
                if self._needs_showing(variant, name)
            }
        versions = Counter(method for method, _ in by_method)
        for variant in self.variants:
            if versions[variant.method] > 1:
                variant.unusual[_SOURCE] = variant.source
        self.name = f"{self.about.suite}-{self.about.backbone}-{self.about.recipe}"

    def _needs_showing(self, variant: Variant, name: str) -> bool:
        """Whether a main row's label must give this setting, lest it pass for what it is not."""
        about, value = variant.runs[0].provenance, variant.settings[name]
        is_customised = name in about.customised
        if is_customised and name in ROUTING:
            return True
        own_rows = [row for row in self.variants if row.method == variant.method]
        for sibling in (row for row in own_rows if name in row.changes):
            if is_customised or name not in sibling.runs[0].provenance.customised:
                return True  # Nothing marks this row's value as the usual one.
        values = [row.settings[name] for row in self.main if name in row.settings]
        if name.startswith("options.") and is_customised:
            return values.count(value) < sum(row.learns for row in self.main)
        if is_customised or name in about.from_suite_file:
            return values.count(value) < len(values)
        return not name.startswith(_METHODS_OWN) and 2 * values.count(value) <= len(values)

    def differing_settings(self) -> list[str]:
        values = defaultdict(set)
        for variant in self.variants:
            for name, value in variant.settings.items():
                values[name].add(repr(value))
        return [name for name, distinct in values.items() if len(distinct) > 1]

    @property
    def title(self) -> str:
        about = self.about
        notes = []
        if about.generated_data:
            notes.append("generated data")
        if self.smoke_test:
            notes.append("smoke test")
        is_retrieval = any(direction == "t2i" for _, direction in self.keys)
        if is_retrieval and self.first.identity["eval.match"] == "pair":
            notes.append("only own pairs match")
        data = about.suite + (f" ({', '.join(notes)})" if notes else "")
        return f"{data}, {len(about.tasks)} tasks, {about.backbone}, {about.recipe} recipe"

    def of(self, method: str) -> Variant | None:
        return next((variant for variant in self.main if variant.method == method), None)

    def along(self, method: str, setting: str) -> dict[Any, Variant]:
        """A method's variants that differ in one setting only, by its value."""
        own = [v for v in self.variants if v.method == method and v.changes.keys() <= {setting}]
        own = [variant for variant in own if variant.source == own[0].source]
        return {variant.runs[0].identity.get(setting): variant for variant in own}


def _size_rank(method: str) -> tuple[bool, int, str]:
    """The paper's baselines first and its own method last, with any others before that."""
    order = list(ROLES.values())
    return method == order[-1], order.index(method) if method in order else len(order), method


def _plainness(run: Scores) -> tuple[object, ...]:
    """Age decides last: a run at a former default counts as not customised too."""
    return -run.identity["results_version"], len(run.provenance.customised), run.age


def _variants(runs: list[Scores]) -> list[Variant]:
    groups: dict[str, list[Scores]] = defaultdict(list)
    for run in runs:
        groups[digest({n: v for n, v in run.identity.items() if n not in _REPEATS})].append(run)
    settings = [
        {n: v for n, v in g[0].identity.items() if n not in _REPEATS} for g in groups.values()
    ]
    base = min(runs, key=_plainness).identity
    variants = [
        Variant(group, {n: v for n, v in own.items() if v != base.get(n)})
        for own, group in zip(settings, groups.values(), strict=True)
    ]
    return sorted(variants, key=lambda v: [(n, str(x).zfill(12)) for n, x in v.changes.items()])


def find_runs(folders: Iterable[Path]) -> list[Scores]:
    runs: dict[str, Scores] = {}
    for folder in folders:
        if not (found := sorted(folder.rglob(PROVENANCE))):
            raise BenchmarkError(f"There is no run in {folder}.")
        for run in (Scores(path.parent) for path in found):
            if run.provenance.finished:
                same = runs.get(key := digest(run.identity), run)  # A repeat is no further sample.
                runs[key] = min(same, run, key=lambda one: one.age)
            else:
                progress.note(f"Leaving out {run.folder}, which is not finished.")
    if not runs:
        raise BenchmarkError("None of these runs is finished.")
    return sorted(runs.values(), key=_seed_and_order)


def _seed_and_order(run: Scores) -> tuple[int, int]:
    """Methods' runs pair up, and their figures show one order, because all sort alike."""
    order = run.identity["order"]
    return run.identity["seed"], -1 if order is None else order


def comparisons(runs: Sequence[Scores]) -> list[Comparison]:
    """A method that learns nothing joins every comparison on its test data."""
    groups: dict[str, list[Scores]] = defaultdict(list)
    for run in runs:
        about, identity = run.provenance, run.identity
        tested = {n: v for n, v in identity.items() if n.endswith(" data") and n != _TRAINING_DATA}
        conditions = [identity.get(name) for name in _CONDITIONS]
        groups[
            digest(
                about.suite, about.recipe, about.backbone, sorted(about.tasks), tested, conditions
            )
        ].append(run)
    found = [
        Comparison([run for run in group if run.identity.get(_TRAINING_DATA, data) == data])
        for group in groups.values()
        for data in sorted({run.identity.get(_TRAINING_DATA) for run in group} - {None}, key=str)
        or [None]
    ]
    taken: Counter[str] = Counter()
    for comparison in found:
        name = "-".join(
            "".join(c if c.isalnum() or c == "+" else " " for c in comparison.name.lower()).split()
        )
        taken[name] += 1
        comparison.name = name if taken[name] == 1 else f"{name}-{taken[name]}"
    return found
