"""The titles, status cells and notes that several reports share."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from gnn_runner.formatting import format_count, get_first_line
from gnn_runner.reports.comparison import ComparisonGroup, RunGroup
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.runs.reader import RunRecord, RunState

MAX_LISTED_FAILURES = 20


def describe_protocol(comparison: ComparisonGroup) -> list[str]:
    """Return phrases for the split scheme of `comparison`, and for its qualifiers."""
    options, result = comparison.run_groups[0].options, comparison.representative_result
    parts = []
    scheme = (result and result.split) or options.get("dataset.split")
    is_cross_validation = options.get("dataset.split") == "kfold"
    if is_cross_validation:
        parts.append(f"{options.get('dataset.folds')}-fold cross-validation")
    elif scheme and scheme != "auto":
        parts.append(f"{scheme} split")
    split_seed, has_split_list = (
        options.get("dataset.split_seed"),
        bool(result and (result.split_count or 1) > 1),
    )
    if split_seed == "seed":
        parts += ["drawn for each seed"] * (not is_cross_validation and scheme not in ("time", "given"))
    elif split_seed is not None and (has_split_list or scheme not in ("time", "given")):
        parts.append(f"split_seed {split_seed}")
    return [*parts, *(f"{key}={value}" for key, value in comparison.qualifiers.items())]


def format_table_title(comparison: ComparisonGroup) -> str:
    """Return a title that names the dataset, the split scheme and the metric of `comparison`."""
    result = comparison.representative_result
    title = ", ".join([comparison.dataset_label, *describe_protocol(comparison)])
    if not result:
        return title
    title += f": {result.metric}" + " (lower is better)" * (get_metric_direction(result.metric) < 0)
    test_scores = (done.test for group in comparison.run_groups for done in group.results)
    if base_rates := [scores["base_rate"] for scores in test_scores if "base_rate" in scores]:
        title += f", against a test base rate of {sum(base_rates) / len(base_rates):.4f}"
    return title


def format_state_counts(records: Sequence[RunRecord]) -> str:
    """Return a sentence that counts `records` by state."""
    counts = Counter(record.state for record in records)
    states = [
        state for state in get_args(RunState) if counts[state] or state in ("done", "running", "failed")
    ]
    return (
        f"{format_count(len(records), 'run')}: {', '.join(f'{counts[state]:,} {state}' for state in states)}."
    )


def format_status(group: RunGroup) -> str:
    """Return the counts of the runs in `group` that are not done, or that `max_epochs` stopped."""
    parts = [f"{count} {state}" for state, count in group.state_counts.items() if state != "done"]
    if group.max_epochs_count:
        parts.append(f"{group.max_epochs_count} stopped by max_epochs")
    return ", ".join(parts)


def format_run_notes(records: Sequence[RunRecord]) -> list[str]:
    """Return the distinct notes that the runs recorded, each prefixed with its dataset's name."""
    results = (record.result for record in records if record.result)
    notes = dict.fromkeys((result.dataset, note) for result in results for note in result.notes)
    return [f"{dataset}: {get_first_line(note)}" for dataset, note in notes]


def format_failures(records: Sequence[RunRecord]) -> list[str]:
    """Return a line for each failed run up to `MAX_LISTED_FAILURES`, and one that counts the others."""
    failures = [(record, record.result) for record in records if record.result and record.state == "failed"]
    lines = [
        f"FAILED: {result.model} on {result.dataset}, seed {record.seed}. "
        f"{get_first_line(result.error)} See {record.directory.log}"
        for record, result in failures[:MAX_LISTED_FAILURES]
    ]
    if unlisted_count := len(failures) - len(lines):
        lines.append(f"{format_count(unlisted_count, 'more run')} failed.")
    return lines
