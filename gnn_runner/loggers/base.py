"""The base class of `logger._target_`. `docs/training.md` has an example."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnn_runner.runs.names import DisplayNames
from gnn_runner.runs.result import RunResult


@dataclass(frozen=True)
class RunInfo:
    """What is known about a run when it starts.

    Attributes:
        directory: The absolute path of the run directory, which is the same for every attempt.
        options: The options that identify the run, by dotted key.
    """

    directory: Path
    names: DisplayNames
    tags: Sequence[str]
    seed: int
    options: Mapping[str, Any]


class RunLogger:
    """Receives one attempt of one run, in the process that executes it. Every method is optional.

    The constructor takes the other keys under `logger`. It is also called once before any run starts, in
    order to validate them.
    """

    def start_run(self, run: RunInfo) -> None:
        """Start an attempt. A run that resumes or is relabelled starts again with the same `directory`."""

    def log_metrics(self, metrics: Mapping[str, float], epoch: int) -> None:
        """Record the `metrics` of one epoch, such as `val/loss`. Every attempt starts at `epoch` 1."""

    def finish_run(self, result: RunResult | None) -> None:
        """End the attempt. `result` is done or failed, or None if the run was interrupted."""
