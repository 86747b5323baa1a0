"""A finished run whose weights spare another router the training."""

import glob
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmark.errors import BenchmarkError, first_few
from benchmark.runs.identity import code_digest, differences
from benchmark.runs.results import PROVENANCE, Results
from benchmark.settings import ROUTING


def _obstacles(run: Results, identity: Mapping[str, Any]) -> list[str]:
    """Why the run's weights cannot serve a run of this identity."""
    if not run.provenance.finished:
        return ["it is not finished"]
    if not (run.folder / "weights").is_dir():
        return ["it holds no weights"]
    rerouted = run.provenance.identity | {name: identity[name] for name in ROUTING}
    return differences(rerouted, identity)


def named_run(folder: Path, identity: Mapping[str, Any]) -> Results:
    run = Results(folder)
    obstacles = _obstacles(run, identity)
    if obstacles:
        raise BenchmarkError(
            f"--trained {folder} must differ from this run in its routing alone, but "
            f"{first_few(obstacles, 5, '; ')}. "
            f"Add --config {folder / 'config.yaml'} for its settings."
        )
    return run


def sibling_run(folder: Path, identity: Mapping[str, Any]) -> Results | None:
    """Beside a folder with a default name. Weights from other code are not taken unasked."""
    pattern = f"{glob.escape(folder.name.rpartition('-')[0])}-*/{PROVENANCE}"
    for path in sorted(folder.parent.glob(pattern)):
        try:
            run = Results(path.parent)
        except BenchmarkError:
            continue
        same_code = all(e["code_digest"] == code_digest() for e in run.provenance.environments)
        if not _obstacles(run, identity) and same_code:
            return run
    return None
