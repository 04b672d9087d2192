"""The options that `predict` and `explain` share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gnn_runner.api.options import Options, UserPath, find_input_paths
from gnn_runner.data.tables.files import match_files
from gnn_runner.errors import InputError, suggest_names

if TYPE_CHECKING:
    from gnn_runner.inference.inputs import InputOptions
    from gnn_runner.inference.saved_runs import SavedRun


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class InferenceOptions(Options):
    run: UserPath = Field(description="a run directory, or the directory of one configuration's seeds")
    device: str = Field("auto", description="auto, cpu, cuda or cuda:N")
    trust_code: bool = Field(False, description="allow importing the custom code saved with the run")
    history: Literal["append", "replace"] | None = Field(
        None, description="append a new table to the one stored with the run, or replace it"
    )
    latest_only: bool = Field(
        False, description="with history=append and several files, list only the rows of the last one"
    )
    labels: Annotated[str | None, BeforeValidator(_convert_path)] = Field(
        None, description="a table of newly confirmed labels of earlier rows"
    )
    check_ranges: bool = Field(True, description="compare a new table's values with the training range")

    def validate_values(self, overrides: Sequence[str]) -> None:
        if self.labels == "":
            raise InputError("labels= has no value.")
        for key in (override.partition("=")[0] for override in overrides):
            if not key.startswith("dataset."):
                valid_keys = [*type(self).model_fields, "dataset.edges", "dataset.nodes", "dataset.path"]
                raise InputError(
                    f"There is no option {key} here: the run has its own config. "
                    f"{suggest_names(key, valid_keys)}"
                )

    def validate_link_options(self, run: "SavedRun", keys: Sequence[str]) -> None:
        """Raise `InputError` if one of the options `keys` is set and `run` does not predict links."""
        if not run.predicts_links and (set_keys := self.model_fields_set & set(keys)):
            raise InputError(
                f"{min(set_keys)}= is for a run of dataset.task=link_prediction, unlike run={self.run}."
            )

    def find_input_paths(self, dataset_overrides: Sequence[str]) -> list[Path]:
        """Return the existing files that `labels` and `dataset_overrides` name."""
        return [
            *find_input_paths(dataset_overrides),
            *(match_files(self.labels).paths if self.labels else ()),
        ]

    def get_input_options(self, dataset_overrides: Sequence[str]) -> "InputOptions":
        """Return the description of the data to score. The values of `dataset_overrides` are literal."""
        from gnn_runner.inference.inputs import InputOptions

        values = dict(override.removeprefix("dataset.").partition("=")[::2] for override in dataset_overrides)
        values = {
            key.removesuffix(".path") if key.count(".") == 2 else key: text for key, text in values.items()
        }
        return InputOptions(
            values, self.trust_code, self.history, self.check_ranges, self.labels, self.latest_only
        )
