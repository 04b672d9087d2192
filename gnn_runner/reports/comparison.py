"""Groups runs by configuration, and configurations into sets whose scores are comparable."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from gnn_runner.errors import InputError
from gnn_runner.formatting import format_value
from gnn_runner.reports.pairing import compute_paired_difference, get_split_digest
from gnn_runner.reports.statistics import SummaryStatistics, summarize_scores
from gnn_runner.reports.versions import find_differing_libraries, format_versions
from gnn_runner.runs.metrics import LABEL_STATISTICS, get_metric_direction
from gnn_runner.runs.names import DisplayNames
from gnn_runner.runs.reader import RunRecord
from gnn_runner.runs.result import RunResult
from gnn_runner.training.settings import TrainerSettings

SPLIT_SCHEME_KEYS = ("dataset.split", "dataset.split_seed", "dataset.folds")


@dataclass(frozen=True, eq=False)
class RunGroup:
    """Runs with the same options, data, code and name. Scores are averaged only within such a group."""

    records: Sequence[RunRecord]

    @property
    def options(self) -> Mapping[str, Any]:
        """The options that the runs share, by dotted key."""
        return self.records[0].options

    @property
    def display_names(self) -> DisplayNames:
        return self.records[0].display_names

    @cached_property
    def annotations(self) -> dict[str, str]:
        """The runs' `name`, and the `tags` that any of them has, as text."""
        tags = dict.fromkeys(tag for record in self.records for tag in record.tags)
        return {"name": self.records[0].name or "", "tags": ",".join(tags)}

    @cached_property
    def results(self) -> list[RunResult]:
        """The results of the runs whose state is done."""
        return [record.result for record in self.records if record.result and record.state == "done"]

    @cached_property
    def metric(self) -> str | None:
        """The name of the main metric, or None if it is "auto" and no run has a result."""
        configured_metric = self.options.get("trainer.metric", "auto")
        metrics = (record.result.metric for record in self.records if record.result)
        return next(metrics, None if configured_metric == "auto" else configured_metric)

    @cached_property
    def state_counts(self) -> Counter[str]:
        return Counter(record.state for record in self.records)

    @cached_property
    def max_epochs_count(self) -> int:
        """The number of runs that `trainer.max_epochs` stopped."""
        return sum(result.reached_max_epochs for result in self.results)

    @cached_property
    def val(self) -> SummaryStatistics | None:
        return summarize_scores(self.results, "val")

    @cached_property
    def test(self) -> SummaryStatistics | None:
        return summarize_scores(self.results, "test")

    def get_fingerprint_prefix(self, kind: str) -> str:
        """Return the start of the "code" or "data" fingerprint, or "" if no run has a result."""
        results = (record.result for record in self.records if record.result)
        return next((getattr(result.fingerprints, kind)[:8] for result in results), "")

    def compute_difference(self, other: "RunGroup", split: str = "test") -> SummaryStatistics | None:
        """Summarize this group's scores minus those of `other`, paired by split."""
        return compute_paired_difference(self.results, other.results, split)


@dataclass(frozen=True, eq=False)
class ComparisonGroup:
    """Run groups that predict the same labels under the same split scheme, and have the same main metric.

    Attributes:
        qualifiers: What distinguishes this comparison from others of the same dataset and split scheme.
    """

    run_groups: Sequence[RunGroup]
    qualifiers: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def representative_result(self) -> RunResult | None:
        """A result from which to read shared properties such as the metric; a done one if possible."""
        results = [record.result for group in self.run_groups for record in group.records if record.result]
        return next((result for result in results if result.status == "done"), next(iter(results), None))

    @property
    def metric(self) -> str:
        """The name of the main metric, or "" if no run has a result."""
        return self.representative_result.metric if self.representative_result else ""

    @property
    def dataset_label(self) -> str:
        """The dataset's display name, and whether it is synthetic."""
        is_synthetic = bool(self.representative_result and self.representative_result.synthetic)
        return self.run_groups[0].display_names.dataset + " (synthetic)" * is_synthetic

    @cached_property
    def ranking(self) -> list[RunGroup]:
        """The groups with scores, best validation mean first.

        Groups with failed runs come last, because a mean that omits failed seeds is biased.
        """
        direction = get_metric_direction(self.metric) if self.metric else 1
        sort_keys = {
            group: (bool(group.state_counts["failed"]), -direction * group.val.mean)
            for group in self.run_groups
            if group.val
        }
        return sorted(sort_keys, key=sort_keys.__getitem__)

    @cached_property
    def swept_keys(self) -> list[str]:
        """The keys whose values differ between groups of one model."""
        return find_differing_keys(group.options for group in self.run_groups)

    @cached_property
    def model_dependent_keys(self) -> list[str]:
        """The keys outside `model` whose values are constant for each model but differ between models."""
        keys = {key for group in self.run_groups for key in group.options if not key.startswith("model.")}
        return [
            key
            for key in sorted(keys - set(self.swept_keys))
            if len({format_value(group.options[key]) for group in self.run_groups if key in group.options})
            > 1
        ]

    @cached_property
    def version_columns(self) -> dict[RunGroup, dict[str, str]]:
        """Each group's `versions` column, which is absent if all done runs have the same versions."""
        libraries = find_differing_libraries(result for group in self.run_groups for result in group.results)
        return {
            group: {"versions": format_versions(group.results, libraries)} if libraries else {}
            for group in self.run_groups
        }

    @cached_property
    def label_columns(self) -> dict[RunGroup, dict[str, str]]:
        """Each group's identifying columns: model, name, tags, swept options and differing fingerprints."""
        annotation_keys = [
            key for key in ("name", "tags") if any(group.annotations[key] for group in self.run_groups)
        ]
        fingerprint_kinds = [
            kind for kind in ("code", "data") if _has_unexplained_fingerprints(self.run_groups, kind)
        ]
        return {
            group: {
                "model": group.display_names.model,
                **{key: group.annotations[key] for key in annotation_keys},
                **{key: format_value(group.options.get(key)) for key in self.swept_keys},
                **{kind: group.get_fingerprint_prefix(kind) for kind in fingerprint_kinds},
            }
            for group in self.run_groups
        }


def select_metric(records: Sequence[RunRecord], metric: str) -> list[RunRecord]:
    """Make `metric` the main metric of every run, and omit the done runs that did not record it.

    Raises:
        InputError: No run recorded `metric`.
    """
    recorded_names = {name for record in records if record.result for name in _list_metrics(record.result)}
    if metric not in recorded_names:
        names_text = ", ".join(sorted(recorded_names)) or "none"
        raise InputError(f"No run has recorded metric={metric}. The recorded metrics are: {names_text}.")
    return replace_main_metric(records, metric)


def replace_main_metric(records: Sequence[RunRecord], metric: str) -> list[RunRecord]:
    """Return the result of `select_metric`, even if no run recorded `metric`."""
    selected = []
    for record in records:
        if not (result := record.result):
            selected.append(record)
        elif metric in _list_metrics(result) or result.status == "failed":
            updated_result = result.model_copy(update={"metric": metric, "test_jackknife": None})
            selected.append(replace(record, result=updated_result))
    return selected


def _list_metrics(result: RunResult) -> set[str]:
    return result.val.keys() & (result.test or result.val).keys() - LABEL_STATISTICS


def group_runs(records: Iterable[RunRecord]) -> list[ComparisonGroup]:
    """Partition `records` into comparisons, ordered by dataset, split scheme and main metric."""
    records_by_key: dict[tuple[str, str | None], list[RunRecord]] = defaultdict(list)
    for record in records:
        records_by_key[record.group_key, record.name].append(record)
    by_scheme: dict[tuple[str, ...], list[list[RunGroup]]] = defaultdict(list)
    # A group with no done run has no digest, so it is added last, to the first comparison that it fits.
    for group in sorted(map(RunGroup, records_by_key.values()), key=lambda group: not group.results):
        scheme = (format_value(group.options.get(key)) for key in SPLIT_SCHEME_KEYS)
        partitions = by_scheme[group.display_names.dataset, *scheme]
        matches = (groups for groups in partitions if all(_is_comparable(group, other) for other in groups))
        if partition := next(matches, None):
            partition.append(group)
        else:
            partitions.append([group])
    comparisons = (item for scheme in sorted(by_scheme) for item in _build_comparisons(by_scheme[scheme]))
    return [part for comparison in comparisons for part in _split_by_metric(comparison)]


def find_differing_keys(option_sets: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the sorted keys whose values differ between option sets of the same model and dataset."""
    references: dict[tuple[str, str], Mapping[str, Any]] = {}
    keys: set[str] = set()
    for options in option_sets:
        reference = references.setdefault((options["model.name"], options["dataset.name"]), options)
        keys.update(
            key for key in {**reference, **options} if _get_value(reference, key) != _get_value(options, key)
        )
    return sorted(keys)


def _get_value(options: Mapping[str, Any], key: str) -> Any:
    """Return the value of `key`, such that a run stored before that option existed equals its default."""
    value = options.get(key, _get_trainer_defaults().get(key))
    return None if value is False or value == "none" else value


@cache
def _get_trainer_defaults() -> dict[str, Any]:
    return {f"trainer.{name}": value for name, value in TrainerSettings().model_dump().items()}


def _is_comparable(group: RunGroup, other: RunGroup) -> bool:
    """Return whether two groups of one split scheme have the same labels and the same splits."""
    has_equal_sizes = group.options.get("dataset.shares") == other.options.get("dataset.shares")
    if not (group.results and other.results):
        return has_equal_sizes
    first, other_first = group.results[0], other.results[0]
    if group.options.get("dataset.split_seed") != "seed":
        return get_split_digest(first) == get_split_digest(other_first)
    digests = {result.seed: get_split_digest(result) for result in other.results}
    matches = [digests[run.seed] == get_split_digest(run) for run in group.results if run.seed in digests]
    return (
        all(matches)
        if matches
        else has_equal_sizes and first.digests["labels"] == other_first.digests["labels"]
    )


def _split_by_metric(comparison: ComparisonGroup) -> list[ComparisonGroup]:
    """Build a comparison per main metric. A group whose metric is unknown joins the first."""
    metrics = sorted({group.metric for group in comparison.run_groups if group.metric}) or [""]
    return [
        replace(
            comparison,
            run_groups=[group for group in comparison.run_groups if (group.metric or metrics[0]) == metric],
        )
        for metric in metrics
    ]


def _select_dataset_options(group: RunGroup) -> dict[str, Any]:
    return {key: value for key, value in group.options.items() if key.startswith("dataset.")}


def _select_import_paths(group: RunGroup) -> dict[str, Any]:
    options = group.options.items()
    return {key: value for key, value in options if "_target_" in key or str(value).startswith("gnn_runner.")}


def _has_unexplained_fingerprints(groups: Sequence[RunGroup], kind: str) -> bool:
    """Return whether the `kind` fingerprint differs between groups whose relevant options are equal."""
    select_options = _select_import_paths if kind == "code" else _select_dataset_options
    fingerprints_by_options: dict[str, set[str]] = defaultdict(set)
    for group in groups:
        options_key = str(sorted(select_options(group).items()))
        fingerprints_by_options[options_key].add(group.get_fingerprint_prefix(kind))
    return any(len(fingerprints - {""}) > 1 for fingerprints in fingerprints_by_options.values())


def _build_comparisons(partitions: Sequence[list[RunGroup]]) -> list[ComparisonGroup]:
    """Build a comparison per partition, qualified by its dataset options or, if those tie, by a digest."""
    comparisons = [ComparisonGroup(_sort_groups(groups)) for groups in partitions]
    digests = [get_split_digest(first.results[0]) if first.results else "" for first, *_ in partitions]
    dataset_options = [_select_dataset_options(comparison.run_groups[0]) for comparison in comparisons]
    keys = find_differing_keys({"model.name": "", **options} for options in dataset_options)
    qualifiers = [{key: format_value(options.get(key)) for key in keys} for options in dataset_options]
    return [
        replace(
            comparison, qualifiers=values | ({"labels": digest[:8]} if qualifiers.count(values) > 1 else {})
        )
        for comparison, values, digest in zip(comparisons, qualifiers, digests, strict=True)
    ]


def _sort_groups(groups: list[RunGroup]) -> list[RunGroup]:
    keys = ["model.name", *find_differing_keys(group.options for group in groups)]

    def get_sort_key(group: RunGroup) -> list[tuple[float, str]]:
        values = (group.options.get(key) for key in keys)
        return [
            (value, "") if isinstance(value, int | float) else (0, format_value(value)) for value in values
        ]

    return sorted(groups, key=get_sort_key)
