"""The typed content of `result.json`. `docs/run-directories.md` describes each key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gnn_runner.runs.identity import Fingerprints
from gnn_runner.runs.names import DisplayNames

# `int` keeps a count, such as the k of precision at k, an integer in the file.
Scores = dict[str, float | int]

# These keys are stored as null. Any other key whose value is None is omitted.
_NULLABLE_KEYS = ("split", "split_seed")


class RunResult(BaseModel):
    """The outcome of one run, which is either done or failed.

    Attributes:
        metric: The name of the main metric, which is a key of `val` and `test`.
        val: The validation scores by metric name. Empty if the run failed.
        test: The test scores by metric name. Empty if the run failed or did not evaluate the test set.
        test_jackknife: The main test score with each group of test rows left out in turn.
        splits: For each split, the counts of its `graphs`, its `nodes` or `rows`, and the `unlabelled` ones.
        digests: The digests of the `labels`, and of the labels with their `split`.
        recipe: The name of the recipe and the paper that it comes from, if the run recorded them.
        name, tags: The user's labels.
        command, git_commit, git_dirty: See `Provenance`.
        split_index, split_count: Which of the dataset's folds or predefined splits the run used, and their
            number. A single or random split has 0 and 1.
        is_cross_validation: Whether the splits are folds, whose training sets overlap.
        logger_digest: Identifies the `logger` config that has received this result with these labels.
        directory: The run directory. It is not stored, because run directories can be moved.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    format: Literal[1] = 1
    status: Literal["done", "failed"]
    model: str
    dataset: str
    seed: int
    metric: str
    name: str | None = None
    tags: list[str] = Field(default_factory=list)

    error: str = ""
    diverged: bool = False

    val: Scores = Field(default_factory=dict)
    test: Scores = Field(default_factory=dict)
    threshold: float | None = None
    train_seconds: float = 0.0
    epochs: int = 0
    best_epoch: int = 0
    reached_max_epochs: bool = False
    pruned: bool = False
    resumed_from_epoch: int = 0
    test_jackknife: list[float] | None = Field(default=None, repr=False)
    parameters: int = 0
    ranks: int = 1
    level: str | None = None
    splits: dict[str, dict[str, int]] = Field(default_factory=dict, repr=False)
    split: str | None = None
    split_seed: int | None = None
    split_index: int | None = None
    split_count: int | None = None
    is_cross_validation: bool = False
    digests: dict[str, str] = Field(default_factory=dict, repr=False)

    synthetic: bool = False
    notes: list[str] = Field(default_factory=list, repr=False)
    recipe: dict[str, str | None] | None = None
    command: str | None = Field(default=None, repr=False)
    git_commit: str | None = Field(default=None, repr=False)
    git_dirty: bool | None = Field(default=None, repr=False)
    logger_digest: str | None = Field(default=None, repr=False)
    device: str = "unknown"
    threads: int = 0
    fingerprints: Fingerprints = Field(repr=False)
    versions: dict[str, str] = Field(default_factory=dict, repr=False)
    finished_at: str | None = None

    directory: Path | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _validate_finished_run(self) -> Self:
        if self.status == "done":
            if self.metric not in self.val or (self.test and self.metric not in self.test):
                raise ValueError(f"status=done requires a score for metric={self.metric} in val and test.")
            if "labels" not in self.digests or "split" not in self.digests:
                raise ValueError("status=done requires digests.labels and digests.split.")
        return self

    @property
    def display_names(self) -> DisplayNames:
        """The names of the method, the model and the dataset."""
        return DisplayNames(self.name or self.model, self.model, self.dataset)

    def get_scores(self, split: str) -> Mapping[str, float]:
        """Return the scores on `split`, which is "val" or "test", by metric name."""
        return {"val": self.val, "test": self.test}[split]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `result.json`: `format`, and the fields that were set."""
        content = {"format": self.format} | self.model_dump(exclude_unset=True)
        return {
            key: value
            for key, value in content.items()
            if (value is not None or key in _NULLABLE_KEYS) and (value or key not in ("val", "test", "tags"))
        }
