"""One job of a grid, as a worker process or a Slurm job runs it."""

import traceback
from pathlib import Path
from typing import Any, Literal, NamedTuple

lazy from submitit.helpers import DelayedSubmission

from benchmark.errors import BenchmarkError, DivergenceError
from benchmark.settings import Settings
from benchmark.utils import process, progress
lazy from benchmark.engine.launch import Launch


class Failure(NamedTuple):
    kind: Literal["diverged", "refused", "crashed"]
    message: str


Outcome = Path | Failure  # the finished run's folder, or why there is none


class Attempt:
    def __call__(self, settings: Settings, parent: Path, bars: bool = True) -> Outcome:
        process.configure()
        if not bars:
            progress.hide_bars()
        try:
            # A grid is one job that resumes, so it keeps its runs unless RESULTS_VERSION rises.
            return Launch(settings, parent).run().folder
        except DivergenceError as error:
            return Failure("diverged", str(error))
        except BenchmarkError as error:
            return Failure("refused", str(error))
        except OSError as error:
            return Failure("crashed", str(error))
        except Exception:
            return Failure("crashed", traceback.format_exc())

    def checkpoint(self, *arguments: Any) -> Any:
        """submitit calls this on pre-emption. The same call resumes from the run's folder."""
        return DelayedSubmission(self, *arguments)
