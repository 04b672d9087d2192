"""Re-ranks the best trials of a search on new seeds, whose scores did not take part in selecting them."""

from collections.abc import Mapping, Sequence

from gnn_runner.api.execution import execute_plan, group_records
from gnn_runner.experiments.plan import build_plan
from gnn_runner.formatting import format_count
from gnn_runner.reports.comparison import RunGroup
from gnn_runner.reports.document import Document, ReportTable
from gnn_runner.reports.formats import to_text
from gnn_runner.reports.notes import format_failures
from gnn_runner.reports.statistics import SummaryStatistics, format_statistics
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.runs.reader import RunRecord
from gnn_runner.search.runner import Search
from gnn_runner.search.study import Study, Trial


def rank_finalists(
    search: Search, study: Study, finalists: Sequence[Trial], run_count: int, verbose: bool
) -> tuple[list[Trial], list[RunRecord]]:
    """Run each of `finalists` on `run_count` new seeds, without the test set.

    Returns:
        The finalists by their number of finished runs and then by validation mean, best first, and the runs.
    """
    if verbose:
        print(f"Re-ranking {len(finalists)} trials on {format_count(run_count, 'new seed')} each.")
    experiments = {trial.number: search.prepare_finalist(trial, run_count) for trial in finalists}
    titles = {prepared.fingerprints: f"trial {number}" for number, prepared in experiments.items()}
    records = execute_plan(build_plan(list(experiments.values())), verbose, titles=titles)
    groups, metric = group_records(experiments, records), search.representative.metric
    summaries = {
        number: SummaryStatistics.from_values([result.val[metric] for result in group.results])
        for number, group in groups.items()
    }
    scores = {number: summary.mean for number, summary in summaries.items() if summary}
    study.record_finalist_scores(scores)
    direction = get_metric_direction(metric)
    ranking = sorted(
        finalists,
        key=lambda trial: (-len(groups[trial.number].results), -direction * scores.get(trial.number, 0)),
    )
    if verbose:
        table = _build_table(search, ranking, groups, summaries)
        notes = format_failures(records) + ["No run finished, so the search scores decide."] * (not scores)
        print(f"\n{to_text(Document('', '', [table], notes)).strip()}\n")
    return ranking, records


def _build_table(
    search: Search,
    ranking: Sequence[Trial],
    groups: Mapping[int, RunGroup],
    summaries: Mapping[int, SummaryStatistics | None],
) -> ReportTable:
    rows = [
        [
            f"{trial.number}{' (the recipe)' * (trial.point == search.default_point)}",
            format_statistics(summaries[trial.number], 4),
            str(len(groups[trial.number].results)),
            f"{trial.score:.4f}",
        ]
        for trial in ranking
    ]
    header = ["trial", search.representative.metric, "n", "search score"]
    return ReportTable("Finalists by validation score on new seeds", header, rows)
