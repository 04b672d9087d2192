"""Connects runs to the `RunLogger` that `logger._target_` names."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from hydra.utils import get_object

from gnn_runner.config.schema import ExperimentConfig, LoggerConfig, translate_validation_errors
from gnn_runner.errors import InputError
from gnn_runner.experiments.user_code import collect_user_sources
from gnn_runner.formatting import get_first_line
from gnn_runner.loggers import RunInfo, RunLogger
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.identity import get_identifying_options
from gnn_runner.runs.result import RunResult
from gnn_runner.storage import compute_digest
from gnn_runner.training.checkpoint import EpochMetrics
from gnn_runner.training.loggers import build_epoch_scalars

if TYPE_CHECKING:
    from gnn_runner.experiments.plan import Run

logger = logging.getLogger(__name__)


def create_run_logger(config: LoggerConfig) -> RunLogger:
    """Instantiate the logger of `config`. Raise `InputError` if that fails."""
    # This rejects a class in `__main__`, and lets a later call detect an edit of the logger's file.
    collect_user_sources(config.model_dump())
    try:
        with translate_validation_errors("logger"):
            run_logger = get_object(config.target)(**config.arguments)
    except InputError:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, ImportError) and error.__cause__ else error
        reason = f"{type(cause).__name__}: {get_first_line(str(cause).strip())}"
        raise InputError(f"logger._target_={config.target} cannot be created: {reason}") from error
    if not isinstance(run_logger, RunLogger):
        raise InputError(
            f"logger._target_={config.target} must be a subclass of gnn_runner.loggers.RunLogger."
        )
    return run_logger


def compute_logger_digest(experiment: ExperimentConfig) -> str | None:
    """Compute a digest of the logger config and the labels of `experiment`, or None if it has no logger."""
    if not experiment.logger:
        return None
    content = [experiment.logger.model_dump(), experiment.name, experiment.tags]
    return compute_digest([json.dumps(content, sort_keys=True).encode()])[:16]


class RunTracker:
    """A context that sends one attempt of `run` to its logger, if it has one.

    An exception in the logger is reported and disables it for this attempt, but does not fail the run.
    """

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._run_logger: RunLogger | None = None

    def __enter__(self) -> Self:
        run, experiment = self._run, self._run.prepared.experiment
        if experiment.logger:
            with self._report_errors():
                self._run_logger = create_run_logger(experiment.logger)
                names, options = experiment.display_names, get_identifying_options(run.config)
                self._run_logger.start_run(
                    RunInfo(run.directory.path.resolve(), names, experiment.tags or [], run.seed, options)
                )
        return self

    def __exit__(self, *_: object) -> None:
        self._close_logger(None)

    def add_epoch(self, epoch: EpochMetrics) -> None:
        """Send the metrics of `epoch`."""
        if self._run_logger:
            with self._report_errors():
                self._run_logger.log_metrics(
                    build_epoch_scalars(epoch, self._run.prepared.metric), epoch.number
                )

    def add_result(self, result: RunResult) -> RunResult:
        """Send the stored `result`, and return it. `result.json` records that the logger received it."""
        if not self._close_logger(result):
            return result
        return self._run.directory.update_result(
            logger_digest=compute_logger_digest(self._run.prepared.experiment)
        )

    def _close_logger(self, result: RunResult | None) -> bool:
        """End the attempt, and return whether a logger has received all of it."""
        if self._run_logger:
            with self._report_errors():
                self._run_logger.finish_run(result)
        is_complete, self._run_logger = self._run_logger is not None, None
        return is_complete

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run_logger = None
            _report_error(self._run.directory, error)


def _report_error(directory: RunDirectory, error: Exception) -> None:
    directory.append_log(f"The logger failed.\n{''.join(traceback.format_exception(error))}")
    logger.warning(
        "The logger failed with %s: %s See %s. Repeat the command to send the run again.",
        *(type(error).__name__, get_first_line(str(error)), directory.log),
    )
