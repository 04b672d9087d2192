"""An option either takes effect or is an input error."""

import pytest
import yaml

from gnn_runner.config.compose import Composer
from gnn_runner.config.unused_keys import RULES_KEY, find_unused_keys
from gnn_runner.errors import InputError
from tests.commands import NETWORKS, list_run_directories, read_results, read_weights

PACKAGE_DIRECTIVE = "# @package _global_\n"
ALTERNATIVE_VALUES = {"hidden": 5, "heads": 3, "concat": False, "adaptive": False}


@pytest.mark.parametrize(
    ("name", "content", "override", "key"),
    [
        (
            "experiment/custom.yaml",
            PACKAGE_DIRECTIVE + "hydra: {run: {dir: x}}",
            "+experiment=custom",
            "hydra.run.dir",
        ),
        (
            "recipe/custom.yaml",
            PACKAGE_DIRECTIVE + "hydra: {job: {chdir: true}}",
            "recipe=custom",
            "hydra.job.chdir",
        ),
        ("trainer/custom.yaml", "# @package hydra.sweep\ndir: x", "trainer=custom", "hydra.sweep.dir"),
        ("custom.yaml", "defaults: [gnn_run, _self_]\nhydra: {mode: MULTIRUN}", "-cn=custom", "hydra.mode"),
        (
            "experiment/custom.yaml",
            PACKAGE_DIRECTIVE + "defaults:\n  - override /hydra/launcher: joblib",
            "+experiment=custom",
            "hydra/launcher",
        ),
    ],
)
def test_hydra_key_in_user_file_is_an_input_error(gnn_run, write_config, name, content, override, key):
    write_config(name, content)
    result = gnn_run("--config-dir=.", override, "--cfg", "job")
    assert result.status == 2 and f"{name} sets {key}." in result.err


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("model.layers=1 model.hidden=4", "model.hidden"),
        ("model.layers=1 model.heads=4", "model.heads"),
        ("-m model=gcn,mlp model.layers=1 model.activation=elu,relu", "model.activation"),
        ("tune model.layers=1 model.hidden=4,8", "model.hidden"),
        ("model=mlp +model.symmetrize=false", "model.symmetrize"),
        ("model=mlp trainer=sampled trainer.fanout=3", "trainer.fanout"),
        ("trainer.weight_decay=0 trainer.decayed=weights", "trainer.decayed"),
    ],
)
def test_key_without_effect_is_an_input_error(gnn_run, command, key):
    result = gnn_run(*command.split())
    assert result.status == 2 and f"{key} has no effect with" in result.err


@pytest.mark.parametrize(
    "overrides", [*(f"model={name}" for name in NETWORKS), "model=sage model.aggregator=pool"]
)
def test_single_layer_key_is_unused_exactly_if_training_ignores_it(gnn_run, tmp_path, monkeypatch, overrides):
    overrides = [*overrides.split(), "model.layers=1", "trainer.max_epochs=2"]
    experiment = Composer().compose_experiment(overrides)
    arguments = experiment.model.arguments
    alternatives = ALTERNATIVE_VALUES | {"activation": "relu" if arguments["activation"] == "elu" else "elu"}
    monkeypatch.setattr("gnn_runner.config.compose.validate_overrides", lambda *_: None)
    assert gnn_run(*overrides, "out=default").status == 0
    for name in alternatives.keys() & arguments.keys():
        assert gnn_run(*overrides, f"model.{name}={alternatives[name]}", f"out={name}").status == 0
        is_ignored = read_weights(tmp_path / name) == read_weights(tmp_path / "default")
        assert is_ignored == (f"model.{name}" in find_unused_keys(experiment)), name


def test_user_file_may_not_set_one_layer_and_a_hidden_width(gnn_run, write_config):
    write_config("model/wide.yaml", "defaults: [gat, _self_]\nhidden: 32")
    write_config("model/shallow.yaml", "defaults: [gat, _self_]\nhidden: 32\nlayers: 1")
    assert gnn_run("--config-dir=.", "model=wide", "model.layers=1", "--cfg", "job").status == 0
    result = gnn_run("--config-dir=.", "model=shallow", "--cfg", "job")
    assert result.status == 2 and "model.hidden has no effect" in result.err


def test_unused_keys_follow_target_not_defaults_list(compose_config, write_config):
    write_config("model/derived.yaml", "defaults: [gat, _self_]")
    write_config("model/custom.yaml", "defaults: [gat, _self_]\n_target_: custom.Model")
    overrides = "model.layers=1", "model.hidden=4"
    with pytest.raises(InputError, match=r"model\.hidden has no effect with model\.layers=1"):
        compose_config("model=derived", *overrides)
    arguments = compose_config("model=custom", *overrides).model.arguments
    assert arguments["hidden"] == 4 and RULES_KEY not in arguments


def test_saved_single_layer_config_replays(gnn_run, tmp_path, write_config):
    assert gnn_run("model.layers=1", "trainer.max_epochs=2", "out=first").status == 0
    config = yaml.safe_load((list_run_directories(tmp_path)[0] / "config.yaml").read_text())
    config["model"] |= {"hidden": 5, "heads": 3}
    write_config("saved/config.yaml", yaml.safe_dump(config))
    assert gnn_run("--config-dir=saved", "--config-name=config", "out=second").status == 0
    assert read_weights(tmp_path / "second") == read_weights(tmp_path / "first")


@pytest.mark.parametrize("subcommand", [["-m"], ["tune", "search=none", "trials=4", "final_runs=1"]])
def test_sweep_and_search_may_include_one_layer(gnn_run, tmp_path, subcommand):
    overrides = "model.layers=1,2", "model.hidden=4,8", "trainer.max_epochs=1", "executor.workers=1"
    result = gnn_run(*subcommand, *overrides)
    assert result.status == 0, result
    assert len(read_results(tmp_path)) >= 4


@pytest.mark.parametrize(("layer_counts", "is_searched"), [("1", False), ("1,2", True)])
def test_default_search_space_omits_keys_without_effect(gnn_run, layer_counts, is_searched):
    result = gnn_run("tune", f"model.layers={layer_counts}", "--cfg", "job")
    assert result.status == 0, result
    assert ("Searched: model.hidden" in result.out) == is_searched


@pytest.mark.parametrize("override", ["model.norm=layer", "model.activation=elu", "model.residual=true"])
def test_input_mlp_counts_as_hidden_layer(compose_config, override):
    experiment = compose_config("model=gin", "model.layers=1", "model.jumping_knowledge=none", override)
    assert override.partition("=")[0] not in find_unused_keys(experiment)
