"""Prints reports."""

from gnn_runner.api.results import Report


def print_report(report: Report) -> None:
    """Print the text of `report`, and the files that it was written to."""
    print(report.text, end="")
    for path in report.output_paths:
        print(f"Wrote {path}")


def print_training_report(report: Report) -> int:
    """Print the report of a subcommand that trains. Return the exit code: 1 if a run failed, otherwise 0."""
    print()
    print_report(report)
    if len(report.results) < len(report.records):
        print("The runs are queued or running in SLURM. Repeat the command to see their progress.")
    return int(any(record.state == "failed" for record in report.records))
