import re
import shlex
from importlib import import_module

import pytest
import yaml

from gnn_runner.cli.arguments import SUBCOMMANDS
from gnn_runner.config.groups import find_group_options
from gnn_runner.runs.identity import flatten_config


def parse_sections(help_text):
    """Return the rows of each section as a mapping from name to description."""
    sections = re.findall(r"^(\S.*):\n((?:  .*\n)+)", help_text, re.MULTILINE)
    return {
        title.split(" (")[0]: dict(re.findall(r"^  (\S.*?)(?: {2,}(.*))?$", body, re.MULTILINE))
        for title, body in sections
    }


def test_overview_describes_subcommands_and_configs(gnn_run, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/custom.yaml").write_text("# A custom model.\n_target_: custom.Model")
    sections = parse_sections(gnn_run("--help", "--config-dir=.").out)
    assert sections["subcommands"].keys() == SUBCOMMANDS.keys()
    assert sections["model=NAME"]["custom"] == "A custom model."
    for group in ("model", "dataset"):
        assert sections[f"{group}=NAME"].keys() == find_group_options(group, tmp_path).keys()
        assert all(sections[f"{group}=NAME"].values())


@pytest.mark.parametrize("subcommand", ["train", "tune", "inspect"])
def test_examples_compose_to_the_values_they_name(gnn_run, subcommand):
    sections = parse_sections(gnn_run(subcommand, "--help").out)
    assert sections["examples"]
    for example in sections["examples"]:
        argv = shlex.split(example)[1:]
        command = gnn_run(*argv, "--cfg", "job")
        assert command.status == 0, (example, command.err)
        configs = [flatten_config(config) for config in yaml.safe_load_all(command.out)]
        for key, value in (argument.split("=") for argument in argv if "=" in argument):
            if key == "trainer":
                assert configs[0]["trainer.batch_size"] > 0
            elif f"{key}=" not in sections["options"]:
                key = {"model": "model.name", "dataset": "dataset.name", "executor": "executor.kind"}.get(
                    key, key
                )
                assert {str(config[key]) for config in configs} == set(value.split(",")), example


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_subcommand_help_describes_only_its_options(gnn_run, subcommand):
    command = gnn_run(subcommand, "--help")
    assert command.status == 0 and command.out.startswith(f"usage: gnn-run {subcommand} ")
    options = parse_sections(command.out)["options"]
    fields = import_module(f"gnn_runner.cli.commands.{subcommand}").OPTIONS_CLASS.model_fields
    assert options.keys() == {f"{key}=" for key in fields}
    assert ("trials=" in options) == (subcommand == "tune")
    assert all(
        len(description.split()) >= 3 and "None" not in description for description in options.values()
    )
    assert ("--multirun" in command.out) == (subcommand == "train")
    assert ("--config-dir" in command.out) == (
        subcommand in ("train", "tune", "reproduce", "inspect", "compare")
    )


def test_subcommand_help_shows_defaults(gnn_run):
    assert parse_sections(gnn_run("tune", "--help").out)["options"]["trials="].endswith("(default: 50)")
    assert parse_sections(gnn_run("predict", "--help").out)["options"]["run="].endswith("required")
