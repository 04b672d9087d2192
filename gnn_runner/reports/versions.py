"""Describes the library versions of runs, which are not part of a run's identity."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from gnn_runner.formatting import format_count
from gnn_runner.runs.result import RunResult


def find_differing_libraries(results: Iterable[RunResult]) -> list[str]:
    """Return the libraries of which `results` record more than one version."""
    versions: dict[str, set[str]] = defaultdict(set)
    for result in results:
        for library, version in result.versions.items():
            versions[library].add(version)
    return [library for library, values in versions.items() if len(values) > 1]


def format_versions(results: Sequence[RunResult], libraries: Sequence[str]) -> str:
    """Return each combination of versions of `libraries` in `results`, with its run count."""
    run_counts = Counter(
        ", ".join(f"{name} {result.versions[name]}" for name in libraries if name in result.versions)
        for result in results
    )
    return "; ".join(
        f"{text} ({format_count(run_count, 'run')})" for text, run_count in sorted(run_counts.items()) if text
    )
