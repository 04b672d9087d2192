"""Logs runs to an MLflow tracking store."""

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from gnn_runner.errors import InputError
from gnn_runner.formatting import format_value
from gnn_runner.loggers.base import RunInfo, RunLogger
from gnn_runner.runs.result import RunResult
from gnn_runner.storage import compute_digest
from gnn_runner.validation import validate_arguments

if TYPE_CHECKING:
    from mlflow.entities import Metric

DEFAULT_TRACKING_URI = "sqlite:///mlflow.db"
FLUSH_INTERVAL_SECONDS = 5
# Its value is a digest of the run directory's path, by which a later attempt finds the MLflow run.
KEY_TAG = "gnn_run.key"
_EPOCH_METRIC = "val/loss"


class MlflowLogger(RunLogger):
    """Keeps one MLflow run for each run directory. It disables MLflow's usage telemetry.

    Args:
        tracking_uri: The store. None is the variable `MLFLOW_TRACKING_URI`, or else `DEFAULT_TRACKING_URI`.
        experiment: The name of the MLflow experiment, which is created if it does not exist.
    """

    @validate_arguments
    def __init__(self, tracking_uri: str | None = None, experiment: str = "gnn-run") -> None:
        # MLflow starts its telemetry client on import.
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        try:
            from mlflow import MlflowClient
        except ImportError:
            raise InputError(
                'logger=mlflow needs MLflow. In the project directory, run: pip install ".[mlflow]"'
            ) from None
        self._client = MlflowClient(
            tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_TRACKING_URI
        )
        existing = self._client.get_experiment_by_name(experiment)
        if existing and existing.lifecycle_stage != "active":
            raise InputError(f"logger.experiment={experiment} was deleted. Restore it, or choose another.")
        self._experiment_id = (
            existing.experiment_id if existing else self._client.create_experiment(experiment)
        )
        self._buffer: list[Metric] = []
        self._flush_time = time.monotonic()

    def start_run(self, run: RunInfo) -> None:
        from mlflow.entities import Param, RunTag

        client, key = self._client, compute_digest([os.fsencode(run.directory)])
        matches = client.search_runs([self._experiment_id], f"tags.`{KEY_TAG}` = '{key}'", max_results=1)
        stored_run = matches[0] if matches else client.create_run(self._experiment_id, tags={KEY_TAG: key})
        self._run_id, self._stored_metrics = stored_run.info.run_id, stored_run.data.metrics
        history = client.get_metric_history(self._run_id, _EPOCH_METRIC) if matches else []
        self._last_stored_epoch = max((metric.step for metric in history), default=0)
        client.update_run(
            self._run_id, "RUNNING", f"{run.names.method} on {run.names.dataset}, seed {run.seed}"
        )
        parameters = {**run.options, "seed": run.seed}
        tags = {**run.names._asdict(), "tags": ",".join(run.tags), "directory": str(run.directory)}
        client.log_batch(
            self._run_id,
            params=[Param(name, format_value(value)) for name, value in parameters.items()],
            tags=[RunTag(f"gnn_run.{name}", value) for name, value in tags.items()],
        )

    def log_metrics(self, metrics: Mapping[str, float], epoch: int) -> None:
        if epoch > self._last_stored_epoch:
            self._add_metrics(metrics, epoch)
        if time.monotonic() - self._flush_time > FLUSH_INTERVAL_SECONDS:
            self._flush_metrics()

    def finish_run(self, result: RunResult | None) -> None:
        if result:
            scores = {
                f"result/{split}_{name}": score
                for split in ("val", "test")
                for name, score in result.get_scores(split).items()
            }
            new_scores = {
                key: score for key, score in scores.items() if self._stored_metrics.get(key) != score
            }
            self._add_metrics(new_scores, result.best_epoch)
            if result.git_commit:
                self._client.set_tag(self._run_id, "mlflow.source.git.commit", result.git_commit)
        self._flush_metrics()
        status = {"done": "FINISHED", "failed": "FAILED"}[result.status] if result else "KILLED"
        self._client.set_terminated(self._run_id, status)

    def _add_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        timestamp = time.time_ns() // 1_000_000
        self._buffer += [Metric(key, float(value), timestamp, step) for key, value in metrics.items()]

    def _flush_metrics(self) -> None:
        self._client.log_batch(self._run_id, metrics=self._buffer)
        self._buffer, self._flush_time = [], time.monotonic()
