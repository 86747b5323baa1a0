"""Which runs may stand in one table, and which of them repeat one experiment."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmark.errors import BenchmarkError
from benchmark.reports import families
from benchmark.reports.scores import Scores
from benchmark.runs.files import PACK_SUFFIX
from benchmark.runs.identity import is_measure
from benchmark.runs.recall import Key
from benchmark.runs.results import KEEPS_EXAMPLES, PROVENANCE, TRAINS_BACKBONE, USES_OTHER_DATA
from benchmark.settings import ROUTING
from benchmark.utils import progress
from benchmark.utils.storage import digest

MARKS = {TRAINS_BACKBONE: "B", KEEPS_EXAMPLES: "E", USES_OTHER_DATA: "D"}

_TRAINING_DATA = "digest.train data"
_SOURCE = "digest.method source"
_REPEATS = ("seed", "order", "task order")
# These are expected to differ by method, so a label gives them only where the user chose them.
_METHODS_OWN = (
    *("train.rate", "train.warmup_steps", "train.optimizer", "train.all_tasks", "train.replay"),
    *(*ROUTING, "options."),
)
_OF_TRAINING = ("train.", "prompts.", "epochs", "batch_size", "dataset.train_cap", *ROUTING)
_LONGEST_VALUE = 40
# Beside the test data and the tasks, these decide what a score means.
_CONDITIONS = (
    "digest.weights",
    "digest.backbone source",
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
        return self.name + (f" ({shown})" if shown else "")

    @property
    def name(self) -> str:
        return self.marked(self.runs[0].provenance.label)

    def marked(self, name: str) -> str:
        """A name for it, with the letters of its marks."""
        letters = ", ".join(MARKS.get(mark, mark) for mark in self.runs[0].provenance.marks)
        return f"{name} [{letters}]" if letters else name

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
            if name not in skipped and not name.startswith("digest.") and not is_measure(name)
        }

    @property
    def privilege(self) -> str | None:
        return self.runs[0].provenance.privilege

    @property
    def family(self) -> str:
        """A run that breaks the protocol is a control, whatever its method."""
        return families.CONTROLS if self.privilege else families.family_of(self.method)

    @property
    def is_control(self) -> bool:
        return self.family == families.CONTROLS

    @property
    def position(self) -> tuple[int, int, str]:
        """Its place among the rows of every table and the lines of every chart."""
        return families.position(self.family, self.method)

    @property
    def learns(self) -> bool:
        return bool(self.runs[0].provenance.trained_parameters)


class Comparison:
    """Runs that may share a table. `variants` are its rows in order; `main` has one a method."""

    def __init__(self, runs: Sequence[Scores]) -> None:
        self.first = runs[0]
        self.provenance = runs[0].provenance
        self.model_conditions = _model_conditions(self.first)
        self.smoke_test = bool(self.first.identity["dataset.smoke_test"])
        self.keys: list[Key] = [
            key for key in self.first.summary if all(key in run.summary for run in runs)
        ]
        by_method = defaultdict(list)
        for run in runs:
            by_method[run.identity["method"], run.identity.get(_SOURCE)].append(run)
        self.variants = [variant for group in by_method.values() for variant in _variants(group)]
        self.variants.sort(key=lambda variant: variant.position)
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
        self.name = f"{self.provenance.suite}-{self.provenance.backbone}-{self.provenance.recipe}"

    def _needs_showing(self, variant: Variant, name: str) -> bool:
        """Whether a main row's label must give this setting, lest it pass for what it is not."""
        provenance = variant.runs[0].provenance
        value = variant.settings[name]
        is_customised = name in provenance.customised
        if is_customised and name in ROUTING:
            return True
        own_rows = [row for row in self.variants if row.method == variant.method]
        for sibling in (row for row in own_rows if name in row.changes):
            if is_customised or name not in sibling.runs[0].provenance.customised:
                return True  # Nothing marks this row's value as the usual one.
        values = [row.settings[name] for row in self.main if name in row.settings]
        if name.startswith("options.") and is_customised:
            return values.count(value) < sum(row.learns for row in self.main)
        if is_customised or name in provenance.from_suite_file:
            return values.count(value) < len(values)
        return not name.startswith(_METHODS_OWN) and 2 * values.count(value) <= len(values)

    def differing_settings(self) -> list[str]:
        values = defaultdict(set)
        for variant in self.variants:
            for name, value in variant.settings.items():
                values[name].add(repr(value))
        return sorted(name for name, distinct in values.items() if len(distinct) > 1)

    @property
    def title(self) -> str:
        provenance = self.provenance
        notes = []
        if provenance.generated_data:
            notes.append("generated data")
        if self.smoke_test:
            notes.append("smoke test")
        is_retrieval = any(direction == "t2i" for _, direction in self.keys)
        if is_retrieval and self.first.identity["eval.match"] == "pair":
            notes.append("only own pairs match")
        data = provenance.suite + (f" ({', '.join(notes)})" if notes else "")
        model = f"{provenance.backbone}, {provenance.recipe} recipe"
        return f"{data}, {len(provenance.tasks)} tasks, {model}"

    @property
    def legend(self) -> str:
        return legend_of(self.variants)

    def main_variant(self, method: str) -> Variant | None:
        """The row that stands for a method."""
        return next((variant for variant in self.main if variant.method == method), None)

    def along(self, method: str, setting: str) -> dict[Any, Variant]:
        """A method's variants that differ in one setting only, by its value."""
        matching = [
            v for v in self.variants if v.method == method and v.changes.keys() <= {setting}
        ]
        same_source = [variant for variant in matching if variant.source == matching[0].source]
        return {variant.runs[0].identity.get(setting): variant for variant in same_source}


def _plainness(run: Scores) -> tuple[object, ...]:
    """Age decides last: a run at a former default counts as not customised too."""
    customised = [name for name in run.provenance.customised if not is_measure(name)]
    return -run.identity["results_version"], len(customised), run.age


def _without_measures(run: Scores) -> dict[str, Any]:
    return {name: value for name, value in run.identity.items() if not is_measure(name)}


def _settings_but(run: Scores, skipped: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in _without_measures(run).items() if name not in skipped}


def _fullness(run: Scores) -> tuple[object, ...]:
    """Least for the run with the most measures, then for the newest, then for a whole folder."""
    measures = sum(bool(value) for name, value in run.identity.items() if is_measure(name))
    return -measures, run.age, run.is_pack


def _distinct(runs: Iterable[Scores], skipped: Collection[str] = ()) -> list[Scores]:
    """One of all runs that differ only in the skipped settings. A repeat is no further sample."""
    kept: dict[str, Scores] = {}
    for run in runs:
        key = digest(_settings_but(run, skipped))
        kept[key] = min(kept.get(key, run), run, key=_fullness)
    return list(kept.values())


def _variants(runs: list[Scores]) -> list[Variant]:
    """One method's runs, grouped by their settings. The plainest group comes first."""
    # Runs differ in such a setting if its default was changed for the sake of another method.
    without_effect = set.intersection(*(set(run.provenance.ignored) for run in runs))
    skipped = {*_REPEATS, *without_effect}
    runs = _distinct(runs, without_effect)
    groups: dict[str, list[Scores]] = defaultdict(list)
    for run in runs:
        groups[digest(_settings_but(run, skipped))].append(run)
    plainest = min(runs, key=_plainness).identity
    variants = []
    for group in groups.values():
        settings = _settings_but(group[0], skipped)
        changes = {name: value for name, value in settings.items() if value != plainest.get(name)}
        variants.append(Variant(group, changes))
    # Leading zeros put a depth of 2 before one of 12.
    return sorted(variants, key=lambda v: [(n, str(x).zfill(12)) for n, x in v.changes.items()])


def find_runs(folders: Iterable[Path]) -> list[Scores]:
    runs = []
    for folder in folders:
        for run in map(Scores, _runs_under(folder)):
            if run.provenance.finished:
                runs.append(run)
            else:
                progress.note(f"Leaving out {run.folder}, which is not finished.")
    if not runs:
        raise BenchmarkError("None of these runs is finished.")
    return sorted(_distinct(runs), key=_seed_and_order)


def _runs_under(path: Path) -> list[Path]:
    """Their folders and packs."""
    if path.is_file():
        return [path]
    folders = [file.parent for file in path.rglob(PROVENANCE)]
    found = sorted([*folders, *path.rglob(f"*{PACK_SUFFIX}")])
    if not found:
        raise BenchmarkError(f"There is no run in {path}.")
    return found


def _seed_and_order(run: Scores) -> tuple[int, int]:
    """Methods' runs pair up, and their figures show one order, because all sort alike."""
    order = run.identity["order"]
    return run.identity["seed"], -1 if order is None else order


def comparisons(runs: Sequence[Scores]) -> list[Comparison]:
    """A method that learns nothing joins every comparison on its test data."""
    groups: dict[str, list[Scores]] = defaultdict(list)
    for run in runs:
        groups[_test_conditions(run)].append(run)
    found = []
    for group in groups.values():
        trained_on = {run.identity.get(_TRAINING_DATA) for run in group} - {None}
        for data in sorted(trained_on, key=str) or [None]:
            members = [run for run in group if run.identity.get(_TRAINING_DATA, data) == data]
            found.append(Comparison(members))
    _give_distinct_names(found)
    return found


def _test_conditions(run: Scores) -> str:
    """A digest of all that decides what the run's scores mean."""
    provenance = run.provenance
    test_data = {
        name: value
        for name, value in run.identity.items()
        if name.endswith(" data") and name != _TRAINING_DATA and not is_measure(name)
    }
    return digest(provenance.suite, sorted(provenance.tasks), test_data, _model_conditions(run))


def _model_conditions(run: Scores) -> str:
    """The part of that which is not about the data."""
    options = {n: value for n, value in run.identity.items() if n.startswith("backbone_options.")}
    conditions = [run.identity.get(name) for name in _CONDITIONS]
    return digest(run.provenance.recipe, run.provenance.backbone, conditions, options)


def _give_distinct_names(found: Sequence[Comparison]) -> None:
    """These names begin the names of files."""
    taken: Counter[str] = Counter()
    for comparison in found:
        words = "".join(c if c.isalnum() or c == "+" else " " for c in comparison.name.lower())
        name = "-".join(words.split())
        taken[name] += 1
        comparison.name = name if taken[name] == 1 else f"{name}-{taken[name]}"


def control_rows(variants: Sequence[Variant]) -> list[int]:
    """Controls do not compete, so no table marks one of these rows as the best."""
    return [row for row, variant in enumerate(variants) if variant.is_control]


def legend_of(variants: Iterable[Variant]) -> str:
    """What the letters after these methods' names mean."""
    used = {mark for variant in variants for mark in variant.runs[0].provenance.marks}
    return "".join(f" {letter}: {mark}." for mark, letter in MARKS.items() if mark in used)
