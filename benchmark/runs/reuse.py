"""A finished run whose weights spare the training, for another router or further measures."""

import glob
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmark.errors import BenchmarkError, first_few
from benchmark.runs.folder import RunFolder
from benchmark.runs.identity import (
    DEFAULTS,
    RESULTS_VERSION,
    code_digest,
    differences,
    is_measure,
    is_routing,
)
from benchmark.runs.results import PROVENANCE, Results, read_provenance


def _obstacles(run: Results, wanted: RunFolder) -> list[str]:
    """Why the run's weights cannot serve the wanted run."""
    if not run.provenance.finished:
        return ["it is not finished"]
    if not (run.folder / "weights").is_dir():
        return ["it holds no weights"]
    if len(list(run.folder.glob("weights/task-*"))) < len(run.tasks):
        return ["it lacks the weights of some of its tasks"]
    stored = _of_training(run.provenance.identity)
    return differences(stored, _of_training(wanted.identity), wanted.ignored)


def _of_training(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {n: value for n, value in identity.items() if not (is_routing(n) or is_measure(n))}


def identity_for_weights(
    folder: Path, identity: dict[str, Any], option_defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """The identity of a run that takes this folder's weights.

    If an earlier release trained them, it counts as that release's run, and stands beside its runs
    in reports. Options that came later are left out, if they keep their defaults.
    """
    stored = DEFAULTS | read_provenance(folder).identity
    if stored["results_version"] >= RESULTS_VERSION:
        return identity
    defaults = {f"options.{name}": value for name, value in option_defaults.items()}
    newer = {name for name in defaults.keys() - stored.keys() if identity[name] == defaults[name]}
    kept = {name: value for name, value in identity.items() if name not in newer}
    return kept | {name: stored.get(name) for name in ("results_version", "digest.method source")}


def named_run(folder: Path, wanted: RunFolder) -> Results:
    run = Results(folder)
    obstacles = _obstacles(run, wanted)
    if obstacles:
        raise BenchmarkError(
            f"--trained {folder} must differ from this run in its routing and measures alone, but "
            f"{first_few(obstacles, 5, '; ')}. "
            f"Add --config {folder / 'config.yaml'} for its settings."
        )
    return run


def sibling_run(wanted: RunFolder) -> Results | None:
    """Beside a folder with a default name. Weights from other code are not taken unasked."""
    folder = wanted.path
    pattern = f"{glob.escape(folder.name.rpartition('-')[0])}-*/{PROVENANCE}"
    for path in sorted(folder.parent.glob(pattern)):
        try:
            run = Results(path.parent)
        except BenchmarkError:
            continue
        same_code = all(e["code_digest"] == code_digest() for e in run.provenance.environments)
        if not _obstacles(run, wanted) and same_code:
            return run
    return None
