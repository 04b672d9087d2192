"""Runs gnn-run's training in this process, to time single epochs."""

from collections import Counter
from collections.abc import Callable

from gnn_runner.config.compose import Composer
from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.executors.local import LocalExecutor
from gnn_runner.experiments.plan import plan_experiments
from gnn_runner.experiments.run_job import execute_run


def compose_experiment(overrides: list[str], epoch_count: int) -> ExperimentConfig:
    """Compose an experiment that trains for exactly `epoch_count` epochs."""
    limits = f"trainer.max_epochs={epoch_count}", f"trainer.patience={epoch_count}"
    return Composer().compose_experiment([*limits, *overrides])


def execute_experiment(experiment: ExperimentConfig, on_epoch_end: Callable[[], None]) -> None:
    """Execute a run as the command does: with its thread count, logging, early stopping and checkpoints."""
    (run,) = plan = plan_experiments([experiment])
    result = execute_run(
        run, LocalExecutor(plan).allocate_resources(run, Counter()), lambda _: on_epoch_end()
    )
    if result.status != "done":
        raise RuntimeError(result.error)
