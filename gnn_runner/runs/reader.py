"""Finds, reads and filters run directories."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from gnn_runner.errors import InputError, suggest_names
from gnn_runner.formatting import format_value
from gnn_runner.runs.directory import SEARCH_DIRECTORY_NAME, RunDirectory, create_corrupt_file_error
from gnn_runner.runs.identity import get_identifying_options
from gnn_runner.runs.names import DisplayNames, get_display_names
from gnn_runner.runs.result import RunResult

RunState = Literal["done", "running", "failed", "interrupted", "pruned", "waiting"]
HISTORY_COLUMNS = ("train_loss", "val_loss", "metric")
# The filters that are not options of a run's config.
FILTER_KEYS = ("model", "dataset", "seed", "name", "tags", "status")


@dataclass(frozen=True)
class RunRecord:
    """One run in any state.

    Attributes:
        group_key: `Fingerprints.directory_name`. Runs with the same key differ only in their seed.
        options: The options that identify the run, by dotted key.
        result: None until the run is done or has failed.
        name, tags: The user's labels.
    """

    directory: RunDirectory
    group_key: str
    options: Mapping[str, Any]
    seed: int
    state: RunState
    result: RunResult | None
    name: str | None = None
    tags: Sequence[str] = ()

    @property
    def display_names(self) -> DisplayNames:
        """The names of the method, the model and the dataset."""
        return get_display_names(self.options, self.name)


def get_run_state(directory: RunDirectory, result: RunResult | None) -> RunState:
    """Return the state of the run in `directory`, given its `result` if it has one."""
    if result:
        return "pruned" if result.pruned else result.status
    if not directory.config.exists():
        return "waiting"
    return "running" if directory.is_running() else "interrupted"


def read_runs(root: Path) -> tuple[list[RunRecord], list[str]]:
    """Return the same as `read_all_runs`, except that copies of a run count once."""
    all_records, read_errors = read_all_runs(root)
    records: dict[tuple[str, int], RunRecord] = {}
    for record in all_records:
        if (key := (record.group_key, record.seed)) not in records or record.state == "done":
            records[key] = record
    return list(records.values()), read_errors


def read_all_runs(root: Path, follows_links: bool = True) -> tuple[list[RunRecord], list[str]]:
    """Read the runs at any depth below `root`, except the trials of searches.

    Returns:
        The records, and an error message for each run directory that is corrupt.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a directory. Set out=DIRECTORY to the output directory of the runs.")
    options_by_group: dict[str, Mapping[str, Any]] = {}
    records, read_errors = [], []
    for directory in _find_run_directories(root, follows_links):
        try:
            records.append(_read_run(directory, options_by_group))
        except InputError as error:
            read_errors.append(str(error))
    return records, read_errors


def parse_filters(overrides: Sequence[str]) -> dict[str, str]:
    """Return the comma-separated accepted values by key. Repeats of a key add values."""
    filters: dict[str, str] = {}
    for key, _, value in (override.partition("=") for override in overrides):
        filters[key] = f"{filters[key]},{value}" if key in filters else value
    return filters


def filter_runs(
    records: Sequence[RunRecord],
    filters: Mapping[str, str],
    option_names: Collection[str] = ("out", "run", "to", "metric"),
) -> list[RunRecord]:
    """Return the records that match every filter. Raise `InputError` for a key or value that none has.

    Args:
        filters: Maps one of `FILTER_KEYS` or a dotted option key to comma-separated accepted values.
        option_names: The subcommand's options, which are suggested for a misspelled key.
    """
    for key, filter_text in filters.items():
        values = [_get_filter_values(record, key) for record in records]
        if key not in FILTER_KEYS and all(record.options.get(key) is None for record in records):
            valid_keys = {*option_names, *FILTER_KEYS}.union(*(record.options for record in records))
            raise InputError(f"No run has an option {key}. {suggest_names(key, valid_keys)}")
        distinct_texts = set(get_args(RunState)) if key == "status" else set().union(*values)
        accepted_texts = set()
        for expected in [filter_text] if filter_text in distinct_texts else filter_text.split(","):
            if not (matches := {text for text in distinct_texts if _is_same_value(expected, text)}):
                suggestion = suggest_names(expected, distinct_texts - {""})
                raise InputError(f"No run has {key}={expected}. {suggestion}")
            accepted_texts |= matches
        records = [record for record, texts in zip(records, values, strict=True) if texts & accepted_texts]
    return list(records)


def read_history(directory: RunDirectory) -> dict[str, np.ndarray]:
    """Return each of `HISTORY_COLUMNS` as an array of shape `[epoch_count]`, which is empty for trees."""
    try:
        lines = directory.history.read_text(encoding="utf-8").splitlines()[1:]
        table = np.loadtxt(lines, delimiter=",", usecols=(1, 2, 3), ndmin=2) if lines else np.empty((0, 3))
    except (ValueError, FileNotFoundError):
        raise InputError(
            f"{directory.history} is missing or corrupt. Delete its directory to compute that run again."
        ) from None
    return dict(zip(HISTORY_COLUMNS, table.T, strict=True))


def read_history_metric(directory: RunDirectory) -> str:
    """Return the name of the metric in the `metric` column of `read_history`."""
    with directory.history.open(encoding="utf-8") as file:
        return next(iter(file.readline().split(",")[3:]), "metric").removeprefix("val_")


def _get_filter_values(record: RunRecord, key: str) -> set[str]:
    """Return the values of the filter `key` that select `record`."""
    match key:
        case "model" | "dataset":
            return {record.options[f"{key}.name"], getattr(record.display_names, key)}
        case "name":
            return {record.name or ""}
        case "tags":
            return set(record.tags or [""])
        case "seed":
            return {str(record.seed)}
        case "status":
            return {record.state}
    return {format_value(record.options.get(key))}


def _is_same_value(first: str, second: str) -> bool:
    try:
        return first == second or float(first) == float(second)
    except ValueError:
        return False


def _find_run_directories(root: Path, follows_links: bool) -> Iterator[RunDirectory]:
    visited_paths = set()
    for path, subdirectories, file_names in os.walk(root, followlinks=follows_links):
        if (real_path := os.path.realpath(path)) in visited_paths:
            subdirectories.clear()
            continue
        visited_paths.add(real_path)
        # config.yaml alone does not identify a run, and a copied run may lack the hidden lock file.
        if "config.yaml" in file_names and ("run.log" in file_names or "result.json" in file_names):
            subdirectories.clear()
            yield RunDirectory(Path(path))
        subdirectories[:] = sorted(name for name in subdirectories if name != SEARCH_DIRECTORY_NAME)


def _read_run(directory: RunDirectory, options_by_group: dict[str, Mapping[str, Any]]) -> RunRecord:
    """Read one run. `options_by_group` is a cache, so that a group's YAML config is parsed only once."""
    result = directory.read_result()
    try:
        if result:
            group_key, seed, name, tags = (
                result.fingerprints.directory_name,
                result.seed,
                result.name,
                result.tags,
            )
        else:
            config, group_key = directory.read_config(), directory.path.resolve().parent.name
            seed, name, tags = config["seed"], config.get("name"), config.get("tags") or []
        options = options_by_group.get(group_key) or get_identifying_options(directory.read_config())
        if not {"model.name", "dataset.name"} <= options.keys():
            raise LookupError
    except LookupError:
        raise create_corrupt_file_error(directory.config) from None
    options_by_group[group_key] = options
    return RunRecord(
        directory, group_key, options, seed, get_run_state(directory, result), result, name, tags
    )
