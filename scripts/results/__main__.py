"""Generate the tables of docs/results.md from run directories, and the README's figure from those tables."""

import argparse
import sys
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).resolve().parents[2] / "docs"


def main() -> None:
    # `python scripts/results` puts the package's directory on the path. Imports need its parent instead.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from gnn_runner.errors import InputError
    from results.figure import draw_figure
    from results.tables import update_table

    parser = argparse.ArgumentParser(prog="python scripts/results", description=__doc__)
    parser.add_argument(
        "--page", type=Path, default=DOCS_DIRECTORY / "results.md", help="the page of results"
    )
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    table_parser = subparsers.add_parser("table", help="train the missing runs of a table, and rewrite it")
    table_parser.add_argument("name", help="the name in the table's marker")
    table_parser.add_argument("--out", type=Path, default=Path("outputs"), help="the output directory")
    table_parser.add_argument(
        "--machine", required=True, help="the name of the machine that trained the runs"
    )
    subparsers.add_parser("figure", help="draw comparison.png beside the page")
    options = parser.parse_args()
    try:
        if options.subcommand == "table":
            update_table(options.page, options.name, options.out, options.machine)
        else:
            draw_figure(options.page, options.page.with_name("comparison.png"))
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
