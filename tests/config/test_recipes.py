import pickle
import re
from itertools import product

import pytest
import yaml

from gnn_runner.config.compose import Composer, format_configs
from gnn_runner.config.groups import find_group_options, get_config_directory
from gnn_runner.config.recipes import RecipeInfo, load_recipe_index
from gnn_runner.errors import InputError
from gnn_runner.runs.identity import flatten_config
from tests.commands import NETWORKS

PACKAGE_DIRECTIVE = "# @package _global_\n"
TASKS = ("link_prediction",)
RECIPE_DIRECTORY = get_config_directory() / "recipe"
# One pair for each combination of a model and a preset.
INDEXED_PAIRS = {
    (path.split("/")[2], recipe.name): path.split("/")[2:] for path, recipe in load_recipe_index().items()
}


def find_changed_keys(first_experiment, second_experiment):
    first, second = (flatten_config(config.model_dump()) for config in (first_experiment, second_experiment))
    return {key for key in first | second if first.get(key) != second.get(key)}


def test_index_assigns_each_existing_pair_at_most_once():
    rules = yaml.safe_load((RECIPE_DIRECTORY / "paper/index.yaml").read_bytes())
    pairs = [pair for rule in rules for pair in product(rule["models"], rule["datasets"])]
    assert len(pairs) == len(set(pairs))
    assert set(pairs) <= set(product(find_group_options("model"), [*find_group_options("dataset"), *TASKS]))
    sources = (path.read_text(encoding="utf-8") for path in RECIPE_DIRECTORY.glob("presets/*.yaml"))
    base_presets = {name for source in sources for name in re.findall(r"presets/(\w+)@", source)}
    assert {rule["use"] for rule in rules} | base_presets == find_group_options("recipe/presets").keys()


@pytest.mark.parametrize(("model", "dataset"), INDEXED_PAIRS.values())
def test_reported_preset_is_applied_and_adds_no_model_argument(compose_config, model, dataset):
    overrides = f"model={model}", f"dataset.task={dataset}" if dataset in TASKS else f"dataset={dataset}"
    experiment = compose_config(*overrides)
    preset = yaml.safe_load((RECIPE_DIRECTORY / f"{experiment.recipe_info.name}.yaml").read_bytes())
    preset.pop("defaults", None)
    literal_values = {key: value for key, value in flatten_config(preset).items() if "${" not in str(value)}
    assert literal_values.items() <= flatten_config(experiment.model_dump()).items()
    assert (
        experiment.model.arguments.keys() == compose_config(*overrides, "recipe=none").model.arguments.keys()
    )


def test_preset_has_paper_only_if_its_file_cites_it():
    for recipe in set(load_recipe_index().values()):
        source = (RECIPE_DIRECTORY / f"{recipe.name}.yaml").read_text(encoding="utf-8")
        assert ("Not from a paper" in source) == (recipe.paper is None), recipe
        assert (recipe.paper or "") in source.replace("(", ""), recipe


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("model=gcn dataset=pubmed", "presets/gcn_citation (from Kipf and Welling 2017)"),
        ("model=gcn dataset=ppi", "presets/ppi (not from a paper)"),
        ("dataset=cora recipe=tuned", "tuned/gat/cora (not from a paper)"),
        ("dataset=cora recipe=none", "none (the defaults of the model and the dataset)"),
        ("model=sage dataset=cora", "none (the defaults of the model and the dataset)"),
    ],
)
def test_recipe_info_describes_applied_file(compose_config, command, expected):
    assert compose_config(*command.split()).recipe_info.describe() == expected


def test_recipe_info_survives_copies_but_is_not_saved(compose_config, write_config):
    experiment = compose_config("dataset=cora")
    copied = pickle.loads(pickle.dumps(experiment.model_copy(update={"seed": 1})))
    assert copied.recipe_info == experiment.recipe_info and copied.recipe_info.paper
    write_config("saved.yaml", format_configs([experiment]))
    replayed = compose_config(config_name="saved")
    assert replayed.recipe_info is None and replayed.model_dump() == experiment.model_dump()


@pytest.mark.parametrize("dataset", ["cora", "citeseer", "pubmed", "ppi"])
def test_const_gat_ablation_changes_only_model_class(compose_config, dataset):
    gat, const_gat = (
        compose_config(f"model={model}", f"dataset={dataset}") for model in ("gat", "const_gat")
    )
    assert find_changed_keys(gat, const_gat) == {"model.name", "model._target_"}


@pytest.mark.parametrize("overrides", [["dataset=pyg"], ["dataset=custom"], ["model=custom", "dataset=cora"]])
def test_pair_without_recipe_gets_defaults(compose_config, write_config, overrides):
    write_config("dataset/custom.yaml", "defaults: [cora]")
    write_config("model/custom.yaml", "defaults: [gat]")
    assert compose_config(*overrides) == compose_config(*overrides, "recipe=none")


def test_all_networks_have_same_epoch_limit_on_ppi():
    experiments = Composer().compose_experiments([[f"model={model}", "dataset=ppi"] for model in NETWORKS])
    assert {experiment.trainer.max_epochs for experiment in experiments} == {250}


@pytest.mark.parametrize(
    ("dataset", "criterion"), [("cora", "both"), ("citeseer", "metric"), ("pubmed", "loss")]
)
def test_gat_has_published_checkpoint_criterion(compose_config, dataset, criterion):
    assert compose_config("model=gat", f"dataset={dataset}").trainer.keep == criterion


@pytest.mark.parametrize("path", sorted(RECIPE_DIRECTORY.glob("tuned/*/*.yaml")), ids=lambda path: path.stem)
def test_tuned_recipe_changes_only_its_own_keys(compose_config, path):
    overrides = f"model={path.parent.name}", f"dataset={path.stem}"
    changed_keys = find_changed_keys(compose_config(*overrides), compose_config(*overrides, "recipe=tuned"))
    interpolated_keys = {"model.attention_dropout", "trainer.patience"}
    tuned_keys = flatten_config(yaml.safe_load(path.read_bytes())).keys() | interpolated_keys
    # RGAT's recipes are another architecture, and do not extend the default preset.
    assert changed_keys and (changed_keys <= tuned_keys or path.parent.name == "rgat")


@pytest.mark.parametrize(
    "name", ["paper/gat/cora", "paper/sage/cora", "tuned/gat/cora", "tuned/gcn/pubmed", "custom/gcn/cora"]
)
def test_user_file_replaces_recipe_of_its_pair(compose_config, write_config, name):
    recipe, model, dataset = name.split("/")
    write_config("recipe/custom.yaml", PACKAGE_DIRECTIVE)
    write_config(f"recipe/{name}.yaml", PACKAGE_DIRECTIVE + "trainer: {lr: 0.123}")
    overrides = f"model={model}", f"dataset={dataset}"
    experiment = compose_config(*overrides, f"recipe={recipe}")
    assert find_changed_keys(experiment, compose_config(*overrides, "recipe=none")) == {"trainer.lr"}
    assert experiment.recipe_info == RecipeInfo(name, paper=None)


@pytest.mark.parametrize(
    "command", ["model=const_gat dataset=cora", "dataset=citeseer", "dataset=cora recipe=tuned"]
)
def test_user_file_does_not_affect_other_recipes(compose_config, write_config, command):
    write_config("recipe/paper/gat/cora.yaml", PACKAGE_DIRECTIVE + "trainer: {lr: 0.123}")
    assert compose_config(*command.split()) == Composer().compose_experiment(command.split())


def test_missing_tuned_recipe_lists_user_files(compose_config, write_config):
    write_config("recipe/tuned/gcn/pubmed.yaml", PACKAGE_DIRECTIVE + "trainer: {lr: 0.123}")
    with pytest.raises(InputError, match=r"model=gcn dataset=pubmed.*\. Add recipe/tuned/gcn/cora\.yaml"):
        compose_config("model=gcn", "dataset=cora", "recipe=tuned")


@pytest.mark.parametrize(
    "entry",
    [
        "/recipe/paper/gcn/pubmed@_global_",
        "/recipe/paper/gcn/cora",
        "paper/gcn/cora.yaml@_global_",
        "/recipe/paper/gcn@_global_: pubmed",
        "/recipe/presets/gcn_citation@_global_",
    ],
)
def test_defaults_list_can_name_indexed_recipe(compose_config, write_config, entry):
    write_config("recipe/custom.yaml", PACKAGE_DIRECTIVE + f"defaults:\n  - {entry}\n  - _self_\nseed: 7")
    overrides = "model=gcn", "dataset=pubmed"
    experiment = compose_config(*overrides, "recipe=custom")
    assert find_changed_keys(experiment, compose_config(*overrides)) == {"seed"}
    assert experiment.recipe_info == RecipeInfo("custom", paper=None)


def test_recipe_on_hydra_searchpath_is_applied_and_reported(compose_config, write_config, tmp_path):
    write_config("extra/recipe/tuned/gcn/cora.yaml", PACKAGE_DIRECTIVE + "trainer: {lr: 0.123}")
    write_config(
        "main.yaml", f"defaults: [gnn_run, _self_]\nhydra: {{searchpath: ['file://{tmp_path}/extra']}}"
    )
    experiment = compose_config("model=gcn", "dataset=cora", "recipe=tuned", config_name="main")
    assert (experiment.trainer.lr, experiment.recipe_info.name) == (0.123, "tuned/gcn/cora")
