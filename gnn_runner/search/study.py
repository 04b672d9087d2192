"""Stores the trials of one search in `study.json`, and samples the next trial with Optuna."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import optuna
from optuna.trial import TrialState
from pydantic import TypeAdapter, ValidationError

from gnn_runner.errors import InputError
from gnn_runner.runs.directory import FORMAT, read_json, write_json
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.search.space import Point, SearchSpace

TrialStatus = Literal["running", "complete", "pruned", "diverged", "failed"]

# Pruning starts after this many complete trials, and after this fraction of their median epoch count.
MIN_TRIALS_TO_PRUNE, WARMUP_FRACTION = 5, 0.2
# The attempts to sample an untried point, first with the TPE sampler and then at random.
TPE_ATTEMPT_COUNT, RANDOM_ATTEMPT_COUNT = 5, 5000
# Optuna ranks a pruned trial with no values below all others, whereas it would learn nothing from a failure.
_OPTUNA_STATES: dict[TrialStatus, TrialState] = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


@dataclass
class Trial:
    """One evaluated point of the search space. `study.json` stores these field names.

    Attributes:
        point: The values of the searched options.
        score: The mean validation metric over its seeds.
        curve: The first seed's best validation score after 1, 2, 4, 8 and so on epochs.
        finalist_score: For a finalist, the mean validation metric over the seeds of the re-ranking.
    """

    number: int
    point: Point
    state: TrialStatus = "running"
    score: float | None = None
    curve: list[float] = field(default_factory=list)
    error: str | None = None
    finalist_score: float | None = None


class Study:
    """The trials of a search, loaded from `path` if that file exists."""

    def __init__(self, path: Path, space: SearchSpace, metric: str, seed: int) -> None:
        self._path, self._space, self._metric, self._seed = path, space, metric, seed
        try:
            self.trials = TypeAdapter(list[Trial]).validate_python(
                read_json(path)["trials"] if path.exists() else []
            )
        except (KeyError, ValidationError):
            raise InputError(
                f"{path} is corrupt. Delete it to restart the search; finished runs are kept."
            ) from None

    def save(self) -> None:
        """Write the study to its file atomically."""
        metadata = {"format": FORMAT, "metric": self._metric, "space": self._space.expressions}
        write_json(self._path, metadata | {"trials": [asdict(trial) for trial in self.trials]})

    def add_trial(self, point: Point) -> Trial:
        """Append a running trial at `point`, and save the study."""
        self.trials.append(Trial(len(self.trials), point))
        self.save()
        return self.trials[-1]

    def rank_trials(self) -> list[Trial]:
        """Return the complete trials, best first. Ties keep their order."""
        complete_trials = [trial for trial in self.trials if trial.state == "complete"]
        return sorted(
            complete_trials, key=lambda trial: -get_metric_direction(self._metric) * (trial.score or 0)
        )

    def select_finalists(self, count: int, default_point: Point | None) -> list[Trial]:
        """Return the `count` best trials, followed by the trial at `default_point` if it is complete."""
        ranking = self.rank_trials()
        return ranking[:count] + [trial for trial in ranking[count:] if trial.point == default_point]

    def record_finalist_scores(self, scores: Mapping[int, float | None]) -> None:
        """Replace every trial's `finalist_score` with its entry of `scores`, by number, and save."""
        for trial in self.trials:
            trial.finalist_score = scores.get(trial.number)
        self.save()

    def get_pruning_thresholds(self) -> dict[int, float]:
        """Return the median stopping rule's thresholds: by epoch, the complete trials' median score."""
        curves = [trial.curve for trial in self.trials if trial.state == "complete" and trial.curve]
        if len(curves) < MIN_TRIALS_TO_PRUNE:
            return {}
        median_epoch_count = 2 ** (statistics.median(map(len, curves)) - 0.5)
        return {
            2**step: statistics.median(curve[min(step, len(curve) - 1)] for curve in curves)
            for step in range(max(map(len, curves)))
            if 2**step >= WARMUP_FRACTION * median_epoch_count
        }

    def suggest_point(self) -> Point | None:
        """Sample a point that no trial has, or return None if the space is exhausted."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # The seed depends on the trial count, so that a resumed search does not repeat its first points.
        seed = hash((self._seed, len(self.trials))) % 2**32
        study = optuna.create_study(
            direction="maximize" if get_metric_direction(self._metric) > 0 else "minimize",
            sampler=optuna.samplers.TPESampler(seed=seed),
        )
        study.add_trials(map(self._create_frozen_trial, self.trials))
        distributions, existing_points = (
            dict(self._space.distributions),
            [trial.point for trial in self.trials],
        )
        random_sampler, empty_trial = optuna.samplers.RandomSampler(seed), optuna.create_trial(value=0)
        for attempt in range(TPE_ATTEMPT_COUNT + RANDOM_ATTEMPT_COUNT):
            if attempt < TPE_ATTEMPT_COUNT:
                parameters = study.ask(distributions).params
            else:
                parameters = {
                    k: random_sampler.sample_independent(study, empty_trial, k, d)
                    for k, d in distributions.items()
                }
            if (point := self._space.round_point(parameters)) not in existing_points:
                return point
        return None

    def _create_frozen_trial(self, trial: Trial) -> optuna.trial.FrozenTrial:
        return optuna.create_trial(
            state=_OPTUNA_STATES[trial.state],
            value=trial.score if trial.state == "complete" else None,
            params=trial.point,
            distributions=dict(self._space.distributions),
            intermediate_values={2**step: value for step, value in enumerate(trial.curve)},
        )


def compute_best_scores(scores: Sequence[float], metric: str) -> list[float]:
    """Compute a trial's `curve` from its validation score at each epoch."""
    select_best = max if get_metric_direction(metric) > 0 else min
    return [select_best(scores[: 2**step]) for step in range(len(scores).bit_length())]
