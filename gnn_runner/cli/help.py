"""Formats `gnn-run --help` and `gnn-run SUBCOMMAND --help`."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from gnn_runner.cli.arguments import SUBCOMMANDS, build_parser
from gnn_runner.config.groups import find_group_options, read_description

EXAMPLES = {
    "train": {
        "gnn-run": "GAT on a synthetic graph; needs no network",
        "gnn-run model=gat dataset=cora": "the paper's recipe for that pair",
        "gnn-run model=gat dataset=cora runs=20": "20 seeds: mean and standard deviation",
        "gnn-run model=egnn_a dataset=cora_directed runs=5": "5 seeds, each with a different split",
        "gnn-run model=gcn dataset=cora dataset.split=kfold runs=10": "one fold for each seed",
        "gnn-run model=gcn dataset=cora dataset.task=link_prediction": "predict edges instead of labels",
        "gnn-run model=gcn dataset=ppi trainer.lr=0.01": "override one key",
        "gnn-run model=gat dataset=pubmed --cfg job": "list every key",
        "gnn-run model=pyg model.conv=GATv2Conv model.args.heads=4": "any PyG convolution",
        "gnn-run -m model=gcn,gat dataset=cora,citeseer runs=10": "every combination",
        "gnn-run dataset=ppi runs=10 executor=slurm executor.cpus=8": "on a cluster",
        "gnn-run dataset=generated trainer=sampled trainer.max_epochs=3": "mini-batches, for a large graph",
    },
    "tune": {"gnn-run tune model=gat dataset=cora trials=50": "search, then test the best trial"},
    "reproduce": {"gnn-run reproduce table=gat_transductive runs=10": "with fewer runs than the paper"},
    "inspect": {"gnn-run inspect dataset=table dataset.edges=e.csv": "the first step with custom data"},
    "compare": {"gnn-run compare dataset=cora runs=3": "with 3 seeds per model"},
    "report": {
        "gnn-run report to=report.html": "or .md, .csv, .tex",
        "gnn-run report layout=matrix reference=ours to=table.tex": "methods by datasets, with p-values",
    },
    "list": {"gnn-run list dataset=cora sort=val limit=5": "the best runs on validation"},
    "clean": {
        "gnn-run clean": "failed and interrupted runs",
        "gnn-run clean tags=draft status=all": "every run with that tag",
    },
    "completion": {'eval "$(gnn-run completion shell=bash)"': "in ~/.bashrc"},
    "predict": {"gnn-run predict run=outputs to=scores.csv": "score the training data"},
    "explain": {"gnn-run explain run=outputs node=7": "writes explain-7.html"},
}
TABLE_OPTIONS = {
    "dataset.edges=FILE dataset.nodes=FILE": "CSV, TSV (also gzipped) or Parquet; nodes are optional",
    "dataset.source=C dataset.target=C dataset.id=C": "the id columns, unless they have conventional names",
    "dataset.edge_columns=source,target,...": "column names for a file with no header",
    "dataset.label=C or dataset.edge_label=C": "the column to predict; empty cells are unlabelled",
    "'dataset.positive=<0'": "a value or comparison that makes the label binary",
    "dataset.exclude=C,C or dataset.features=C,C": "the columns to exclude, or the only ones to use",
    "dataset.time=C or dataset.split=C": "split by time or by a column instead of at random",
}
# The config groups that each subcommand's help lists.
_LISTED_GROUPS = {
    "train": ("model", "dataset", "recipe", "executor", "logger"),
    "tune": ("search",),
    "reproduce": ("table",),
    "inspect": ("dataset",),
    "compare": ("dataset",),
}


def format_overview(config_directory: Path | None) -> str:
    """Return the help that lists the subcommands and the available configs."""
    description = "Train and evaluate graph neural networks. Repeat a command to resume it."
    summaries = {name: subcommand.summary for name, subcommand in SUBCOMMANDS.items()}
    sections = {
        "subcommands (gnn-run SUBCOMMAND --help lists the options)": summaries,
        **_list_groups((*_LISTED_GROUPS["train"], "table"), config_directory),
        "examples": {command: text for examples in EXAMPLES.values() for command, text in examples.items()},
    }
    return _format_sections(build_parser(description=description).format_help(), sections)


def format_subcommand_help(name: str, config_directory: Path | None) -> str:
    """Return the help of the subcommand `name`. The options come from the fields of its options class."""
    from gnn_runner.formatting import format_value

    subcommand, options = SUBCOMMANDS[name], {}
    fields = import_module(f"gnn_runner.cli.commands.{name}").OPTIONS_CLASS.model_fields
    for key, field in sorted(fields.items(), key=lambda item: item[0] == "overwrite"):
        default = "" if field.is_required() or field.default == [] else format_value(field.default)
        suffix = "; required" if field.is_required() else f" (default: {default})" if default else ""
        options[f"{key}="] = f"{field.description}{suffix}"
    sections = {
        "options": options,
        **_list_groups(_LISTED_GROUPS.get(name, ()), config_directory),
        "examples": EXAMPLES[name],
    }
    parser = build_parser(name, f"{subcommand.summary} {subcommand.overrides_help}", subcommand.flags)
    return _format_sections(parser.format_help(), sections)


def _list_groups(groups: tuple[str, ...], config_directory: Path | None) -> dict[str, Mapping[str, str]]:
    sections: dict[str, Mapping[str, str]] = {}
    for group in groups:
        paths = find_group_options(group, config_directory)
        sections[f"{group}=NAME"] = {name: read_description(path) for name, path in paths.items()}
        if group == "dataset":
            sections["custom tables (dataset=table; C is a column)"] = TABLE_OPTIONS
    return sections


def _format_sections(header: str, sections: Mapping[str, Mapping[str, str]]) -> str:
    lines = [header.rstrip()]
    for title, rows in sections.items():
        width = max(map(len, rows))
        lines += ["", f"{title}:", *(f"  {name:{width}}  {text}".rstrip() for name, text in rows.items())]
    return "\n".join(lines)
