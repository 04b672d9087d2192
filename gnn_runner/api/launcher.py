"""Executes a sweep with a Hydra launcher plugin, as one job per combination."""

import multiprocessing
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from gnn_runner.api.execution import build_records, execute_plan
from gnn_runner.config.compose import Composer
from gnn_runner.errors import InputError
from gnn_runner.executors.local import LocalExecutor
from gnn_runner.experiments.plan import PreparedExperiment, Run
from gnn_runner.experiments.run_job import ResourceAllocation, record_crash
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.queues import register_queued_runs
from gnn_runner.runs.reader import RunRecord
from gnn_runner.runs.result import RunResult


@dataclass(frozen=True)
class _LauncherJob:
    """Hydra's task function. It runs the validated experiment, and ignores the config that Hydra composes."""

    experiments: Sequence[PreparedExperiment]
    import_path: Sequence[str]
    verbose: bool

    def __call__(self, _: DictConfig) -> None:
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        # Workers would inherit joblib's start method, which is not registered in their process.
        multiprocessing.set_start_method("spawn", force=True)
        plan = self.experiments[HydraConfig.get().job.num].create_runs()
        # Without isolation, a killed run would terminate its job, and joblib would then cancel all others.
        execute_plan(plan, self.verbose, LocalExecutor(plan, isolated=True))


def launch_plan(
    composer: Composer,
    launcher_config: DictConfig,
    combinations: Sequence[Sequence[str]],
    experiments: Sequence[PreparedExperiment],
    plan: Sequence[Run],
    verbose: bool,
) -> list[RunRecord]:
    """Launch one job per item of `combinations` and `experiments`, and return a record per run of `plan`."""
    initial_mtimes = {run.directory: _get_result_mtime(run.directory) for run in plan}
    job = _LauncherJob(experiments, sys.path[:], verbose)
    with register_queued_runs(run.directory for run in plan):
        errors = composer.loader.launch_jobs(launcher_config, job, combinations)
    if input_error := next((error for error in errors if isinstance(error, InputError | OSError)), None):
        raise input_error
    crash_message = f"Its job ended before the run did: {' '.join(str(next(iter(errors), '')).split())}"

    def collect_result(run: Run) -> RunResult:
        # If the job died before the run started, the stored failure is that of an earlier attempt.
        is_new = _get_result_mtime(run.directory) != initial_mtimes[run.directory]
        result = run.directory.read_result() if is_new else run.directory.read_finished_result()
        return result or record_crash(run, ResourceAllocation("unknown", 0), crash_message)

    return build_records(plan, {run.directory: collect_result(run) for run in plan})


def _get_result_mtime(directory: RunDirectory) -> int | None:
    try:
        return directory.result.stat().st_mtime_ns
    except FileNotFoundError:
        return None
