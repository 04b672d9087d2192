"""Rewrites a table of a Markdown page from the runs of `gnn-run reproduce`.

A table stands between `<!-- NAME: ARGUMENTS -->`, with the arguments of `reproduce`, and `<!-- end -->`.
"""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gnn_runner.api.reproduce import reproduce_table
from gnn_runner.config.overrides import quote_override
from gnn_runner.errors import InputError
from gnn_runner.reports.reproduction import VERDICTS
from gnn_runner.runs.result import RunResult

Cell = Mapping[str, Any]


def find_table(text: str, name: str) -> re.Match[str]:
    """Return the match of the table `name` in `text`, with the groups `arguments` and `body`."""
    pattern = rf"<!-- {re.escape(name)}: (?P<arguments>[^\n]*) -->\n(?P<body>.*?)<!-- end -->"
    if not (match := re.search(pattern, text, re.DOTALL)):
        raise InputError(
            f"The page has no table {name}. It has: {', '.join(re.findall(r'<!-- (\w+):', text))}."
        )
    return match


def update_table(page: Path, name: str, output_directory: Path, machine: str) -> None:
    """Train the runs of the table `name` that `output_directory` lacks, and rewrite the table in `page`."""
    arguments = find_table(page.read_text(), name)["arguments"]
    overrides = [*shlex.split(arguments), quote_override("out", str(output_directory))]
    report = reproduce_table(overrides, layout="list", verbose=True)
    if unfinished := [record for record in report.records if record.state != "done"]:
        raise InputError(f"The run in {unfinished[0].directory.path} is {unfinished[0].state}.")
    body = [*format_table(report.rows), "", format_caption(arguments, report.rows, report.results, machine)]
    # The page may have been edited during training.
    match = find_table(text := page.read_text(), name)
    page.write_text(text[: match.start("body")] + "\n" + "\n".join(body) + "\n" + text[match.end("body") :])


def format_table(cells: Sequence[Cell]) -> list[str]:
    """Return the lines of a table with a row per model. A published value is in brackets."""
    columns = list(dict.fromkeys(map(_get_column_key, cells)))
    texts = {(cell["row"], _get_column_key(cell)): _format_cell(cell) for cell in cells}
    rows = [["Model", *(_format_header(column, columns) for column in columns)]]
    for label in dict.fromkeys(cell["row"] for cell in cells):
        rows.append([label.replace("*", r"\*"), *(texts.get((label, column), "") for column in columns)])
    header, *lines = (f"| {' | '.join(row)} |" for row in rows)
    return [header, "|---" * len(rows[0]) + "|", *lines]


def format_caption(arguments: str, cells: Sequence[Cell], results: Sequence[RunResult], machine: str) -> str:
    """Describe the runs, which must share their commit, kind of device and library versions."""
    origins = {
        (result.git_commit, result.git_dirty, result.device.partition(":")[0], result.versions["torch"])
        for result in results
    }
    (commit, is_dirty, _, torch_version), *other_origins = origins
    if other_origins or is_dirty or not commit:
        raise InputError(
            "A table needs runs from one commit without changes, one kind of device and one version of "
            f"torch, but (commit, has changes, device, torch) is {' and '.join(map(str, origins))}."
        )
    run_counts = " or ".join(map(str, sorted({cell["n"] for cell in cells} - {0})))
    counts = Counter(cell["verdict"] for cell in cells)
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    limit_count = sum(result.reached_max_epochs for result in results)
    return " ".join(
        [
            f"`gnn-run reproduce {arguments}`.\nRuns per cell: {run_counts}.",
            *[f"Verdicts: {verdicts}."] * bool(verdicts),
            f"Runs that ended at `max_epochs`: {limit_count} of {len(results):,}.",
            f"Measured on {machine} with torch {torch_version} at commit `{commit[:7]}`.",
        ]
    )


def _get_column_key(cell: Cell) -> tuple[str, str, str]:
    return cell["column"], cell["metric"], cell["split"]


def _format_header(column: tuple[str, str, str], columns: Sequence[tuple[str, str, str]]) -> str:
    """Return the column's label, with its metric and its split if the table has several."""
    label, metric, split = column
    _, metrics, splits = map(set, zip(*columns, strict=True))
    names = [f"`{metric}`"] * (len(metrics) > 1) + [split.replace("val", "validation")] * (len(splits) > 1)
    return ", ".join([label, *names])


def _format_cell(cell: Cell) -> str:
    published = "" if cell["published"] is None else f"({cell['published']})"
    if cell["mean"] is None:
        return f"{published}, quoted" if published else ""
    digits = 3 if cell["mean"] < 10 else 1
    score = " ± ".join(f"{value:.{digits}f}" for value in (cell["mean"], cell["std"]) if value is not None)
    text = ", ".join(filter(None, [f"{score} {published}".strip(), cell["verdict"]]))
    return f"**{text}**" if cell["verdict"] == "worse" else text
