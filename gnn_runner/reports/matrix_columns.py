"""The columns of a matrix report, and the selection of one configuration for each of their cells."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gnn_runner.formatting import format_count
from gnn_runner.reports.comparison import ComparisonGroup, RunGroup, find_differing_keys
from gnn_runner.reports.notes import describe_protocol, format_status
from gnn_runner.reports.pairing import average_by_split, get_split_digest
from gnn_runner.reports.statistics import SummaryStatistics
from gnn_runner.reports.versions import find_differing_libraries
from gnn_runner.runs.metrics import LOWER_IS_BETTER, get_metric_direction

# Every other metric is a fraction.
UNBOUNDED_METRICS = (*LOWER_IS_BETTER, "r2")


@dataclass(frozen=True, eq=False)
class MatrixColumn:
    """One dataset under one protocol and one metric.

    Attributes:
        groups: Each method's configurations, all of which are in `comparison`.
        split: The scores to show: "test" or "val".
        allows_percent: False shows a fraction as it is.
    """

    label: str
    comparison: ComparisonGroup
    groups: Mapping[str, Sequence[RunGroup]]
    split: str = "test"
    allows_percent: bool = True

    @property
    def metric(self) -> str:
        return self.comparison.metric

    @property
    def split_name(self) -> str:
        return "test" if self.split == "test" else "validation"

    @property
    def is_percent(self) -> bool:
        return self.allows_percent and bool(self.metric) and self.metric not in UNBOUNDED_METRICS

    @cached_property
    def protocol(self) -> list[str]:
        """Phrases for the split scheme, and for the dataset options that are set and distinguish it."""
        return [part for part in describe_protocol(self.comparison) if not part.endswith("=")]

    @cached_property
    def has_several_splits(self) -> bool:
        """Whether the runs use more than one split of the data, such as folds."""
        results = (
            result
            for method in self.groups
            for group in self._get_scored_groups(method)
            for result in group.results
        )
        return len(set(map(get_split_digest, results))) > 1

    @cached_property
    def selected_groups(self) -> dict[str, RunGroup]:
        """The configuration with the best validation mean, for each method that has scores."""
        candidates = {method: self._find_candidates(method) for method in self.groups}
        return {method: self._select_group(groups) for method, groups in candidates.items() if groups}

    @cached_property
    def incomplete_cells(self) -> dict[str, str]:
        """For each method whose cell lacks runs or splits that others have, a description of what it has."""
        groups = self.selected_groups
        split_count = len({get_split_digest(result) for group in groups.values() for result in group.results})
        sample_count = max([split_count, *map(self._count_samples, groups.values())])
        noun, descriptions = "split" if self.has_several_splits else "seed", {}
        for method, method_groups in self.groups.items():
            group = groups.get(method, method_groups[0])
            count = self._count_samples(group) if method in groups else 0
            if count < sample_count or len(group.results) < len(group.records):
                coverage = f"{count} of {format_count(sample_count, noun)}" if count else "no scores"
                descriptions[method] = ", ".join(filter(None, [coverage, format_status(group)]))
        return descriptions

    def summarize_scores(self, method: str) -> SummaryStatistics | None:
        """Summarize the scores of the selected configuration of `method`, in the column's units."""
        group = self.selected_groups.get(method)
        return self._scale_summary(getattr(group, self.split)) if group else None

    def compute_difference(self, method: str, reference: str) -> SummaryStatistics | None:
        """Summarize `method` minus `reference`, paired by split, in the column's units."""
        group, reference_group = self.selected_groups.get(method), self.selected_groups.get(reference)
        if not (group and reference_group):
            return None
        return self._scale_summary(group.compute_difference(reference_group, self.split))

    def format_notes(self, incomplete_marker: str) -> list[str]:
        """Return notes on the protocol, on each selection among configurations, and on incomplete cells."""
        notes = [self._describe_runs(), *filter(None, map(self._describe_selection, self.selected_groups))]
        notes += (
            f"{incomplete_marker} {method} on {self.label}: {description}."
            for method, description in self.incomplete_cells.items()
        )
        return notes

    def _scale_summary(self, summary: SummaryStatistics | None) -> SummaryStatistics | None:
        return summary.scale_values(100) if summary and self.is_percent else summary

    def _count_samples(self, group: RunGroup) -> int:
        """Count the splits that `group` has scores for, or its seeds if the column has one split."""
        return len(set(map(get_split_digest, group.results)) if self.has_several_splits else group.results)

    def _get_scored_groups(self, method: str) -> list[RunGroup]:
        return [group for group in self.groups[method] if getattr(group, self.split)]

    def _find_candidates(self, method: str) -> list[RunGroup]:
        """Return the scored groups with the most samples, preferring those without failed runs.

        A mean over fewer samples would often win by chance, and one that omits failed seeds is biased.
        """
        keys = {
            group: (not group.state_counts["failed"], self._count_samples(group))
            for group in self._get_scored_groups(method)
        }
        return [group for group, key in keys.items() if key == max(keys.values())]

    def _select_group(self, groups: Sequence[RunGroup]) -> RunGroup:
        """Return the group with the best validation mean, on the splits that all have if there are any."""
        means = {group: average_by_split(group.results, "val") for group in groups}
        common_digests = sorted(set.intersection(*map(set, means.values())))
        direction = get_metric_direction(self.metric)

        def compute_score(group: RunGroup) -> float:
            return direction * statistics.fmean(means[group][key] for key in common_digests or means[group])

        return max(groups, key=compute_score)

    def _describe_runs(self) -> str:
        groups = self.selected_groups
        results = [result for group in groups.values() for result in group.results]
        run_counts = " or ".join(map(str, sorted({len(group.results) for group in groups.values()}))) or "0"
        parts = [part for part in self.protocol if part not in self.label.split(", ")]
        parts.append(f"{run_counts} run{'s' * (run_counts != '1')} per cell")
        if count := sum(group.max_epochs_count for group in groups.values()):
            parts.append(f"{count} of {len(results)} stopped by max_epochs")
        sentences = [f"{self.label}: {', '.join(parts)}."]
        options = ({**group.options, "model.name": "", "dataset.name": ""} for group in groups.values())
        keys = [key for key in find_differing_keys(options) if key.startswith("dataset.")]
        if differences := [*keys, *find_differing_libraries(results)]:
            sentences.append(f"Its runs differ in {', '.join(differences)}.")
        return " ".join(sentences)

    def _describe_selection(self, method: str) -> str | None:
        groups, selected = self.groups[method], self.selected_groups[method]
        if len(groups) == 1:
            return None
        labels = ComparisonGroup(groups).label_columns
        keys = [key for key in labels[selected] if len({labels[group][key] for group in groups}) > 1]
        options = " ".join(f"{key}={labels[selected][key] or 'null'}" for key in keys)
        candidate_count, scored_count = (
            len(self._find_candidates(method)),
            len(self._get_scored_groups(method)),
        )
        counts = {
            "omitted for fewer or failed runs": scored_count - candidate_count,
            f"omitted without {self.split_name} scores": len(groups) - scored_count,
        }
        omissions = "".join(f"; {count} {reason}" for reason, count in counts.items() if count)
        selection = (
            f"the best of {candidate_count} on validation" if candidate_count > 1 else "the only candidate"
        )
        return f"{method} on {self.label}: {options}, {selection}{omissions}."


def build_columns(comparisons: Sequence[ComparisonGroup]) -> list[MatrixColumn]:
    """Build a column for each of `comparisons`, with its run groups by their method's name."""
    columns = []
    for comparison in comparisons:
        groups = defaultdict(list)
        for group in comparison.run_groups:
            groups[group.display_names.method].append(group)
        columns.append(MatrixColumn(comparison.dataset_label, comparison, dict(groups)))
    return qualify_labels(columns)


def qualify_labels(columns: Sequence[MatrixColumn]) -> list[MatrixColumn]:
    """Extend each label by the parts of its protocol that distinguish it from columns with the same label."""
    qualified = []
    for column in columns:
        parts = [column.label]
        peers = [other for other in columns if other.label == column.label]
        for part in column.protocol:
            remaining_peers = [other for other in peers if part in other.protocol]
            if len(remaining_peers) < len(peers):
                parts.append(part)
            peers = remaining_peers
        qualified.append(replace(column, label=", ".join(parts)))
    return qualified
