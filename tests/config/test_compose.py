import subprocess
import sys

import pytest
import yaml

from gnn_runner.config.compose import Composer
from gnn_runner.errors import InputError
from gnn_runner.training.settings import TrainerSettings
from tests.commands import list_run_directories, read_weights


def test_precedence_is_defaults_recipe_file_override(compose_config, write_config):
    write_config("trainer/custom.yaml", "lr: 0.3")
    cases = [["recipe=none"], [], ["trainer=custom"], ["trainer.lr=0.7", "trainer=custom"]]
    learning_rates = [compose_config("dataset=pubmed", *overrides).trainer.lr for overrides in cases]
    assert learning_rates == [0.005, 0.01, 0.3, 0.7]


@pytest.mark.parametrize(
    ("name", "override"), [("recipe", "recipe=fast"), ("experiment", "+experiment=fast")]
)
def test_file_with_top_level_keys_requires_package_directive(compose_config, write_config, name, override):
    write_config(f"{name}/fast.yaml", "trainer: {lr: 0.1}")
    with pytest.raises(InputError, match=f"{name}/fast.yaml needs `# @package _global_`"):
        compose_config(override)
    write_config(f"{name}/fast.yaml", "# @package _global_\ntrainer: {lr: 0.1}")
    assert compose_config(override).trainer.lr == 0.1


def test_cli_defaults_equal_library_defaults(gnn_run):
    assert yaml.safe_load(gnn_run("--cfg", "job").out)["trainer"] == TrainerSettings().model_dump()


def test_value_override_does_not_affect_later_compositions():
    composer = Composer()
    expected = composer.compose_experiment([])
    assert composer.compose_experiment(["model.hidden=3"]).model.arguments["hidden"] == 3
    assert composer.compose_experiment([]) == expected


def test_saved_config_reproduces_weights(gnn_run, tmp_path):
    gnn_run("model=sage", "model.aggregator=pool", "seed=3", "trainer.max_epochs=3", "out=first")
    (run_directory,) = list_run_directories(tmp_path)
    assert gnn_run("--config-dir", str(run_directory), "--config-name", "config", "out=second").status == 0
    assert read_weights(tmp_path / "second") == read_weights(tmp_path / "first")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("model=gta", "Did you mean gat"),
        ("dataset=Cora", "Did you mean cora"),
        ("dataset=zzz", "citeseer, citeseer_directed"),
        ("recipe=tuned model=gcn dataset=cora", "exists only for model=boosted_trees"),
        ("recipe=papr", "Did you mean paper"),
        ("-m model=gat,sgae", "Did you mean sage"),
        ("modle=gat", "Did you mean model"),
        ("trainer.lrr=0.1", "Did you mean trainer.lr"),
        ("lr=0.1", "Did you mean trainer.lr"),
        ("model=gcn model.heads=2", "no option model.heads"),
        ("+trainer.patiense=3", "Did you mean trainer.patience"),
        ("+model.head=3", "Did you mean model.heads"),
        ("+dataset.nodes=3", "dataset.nodes. Valid: none"),
        ("+model.in_channels=3", "comes from the dataset"),
        ("+sead=3", "Did you mean seed"),
        ("+recipe_info.name=x", "no option recipe_info"),
        ("~out", "out is missing"),
        ("trian", "Did you mean train"),
        ("model=gat cora", "is not a key=value"),
        ("--multi-run", "--multirun"),
        ("--config-dir nowhere", "is not a directory"),
        ("--config-name nothing", "--config-name nothing"),
        ("hydra.run.dir=x", "out=DIRECTORY"),
        ("model=gat,gcn", "Add -m"),
        ("trainer.lr=(", "Cannot parse trainer.lr=("),
        ("trainer.lr=${nothing}", "nothing"),
        ("trainer.lr=fast", "trainer.lr must be a valid number, not 'fast'"),
        ("trainer.lr=nan", "trainer.lr must be a finite number"),
        ("trainer.max_epochs=0", "trainer.max_epochs must be greater than or equal to 1"),
        ("trainer.keep=last", "trainer.keep must be 'loss', 'metric' or 'both'"),
        ("trainer.device=gpu", "auto, cpu, cuda or cuda:N"),
        ("trainer.device=cuda:99", "CUDA devices"),
        ("trainer.graphs_per_step=2", "has 1 to train on"),
        ("runs=0", "runs must be"),
        ("seed=-1", "seed must be"),
        ("model.dropout=1", "model.dropout must be less than 1, not 1"),
        ("model.heads=0", "model.heads must be greater than or equal to 1, not 0"),
        ("model.heads=[0]", "model.heads must be greater than or equal to 1, not 0"),
        ("model.hidden=[4,4]", "model.hidden lists 2 values"),
        ("model.skip=true", "needs a middle layer"),
        ("model=sage model.aggregator=lstm", "'mean' or 'pool'"),
        ("model=egnn_c +model.support=edges", "options of EGNN(A)"),
        ("model=egnn_a model.normalization=ds", "'doubly_stochastic', 'row' or 'symmetric'"),
        ("dataset=cora_directed dataset.split=half", "dataset.split must be 'sparse' or 'dense'"),
        ("dataset=cora_directed dataset.split_seed=${seed} runs=2", "dataset.split_seed=seed"),
        ("+readout.pooling=max +readout.width=3", "a label for each graph"),
        ("model=egnn_c model.support=edges", "no option model.support with model=egnn_c. Valid:"),
        ("model=egnn_a model.support=edges model.normalization=row", "changes nothing"),
        ("-m seed=range(0,0)", "sweep is empty"),
        ("-m seed=range(0,1000000000)", "more than 10,000 combinations"),
        ("-m seed=range(0,3) runs=50000", "more than 100,000 runs"),
        ("-m trainer.lr=interval(0.1,1)", "gnn-run tune"),
        ("model=forest trainer.lr=0.1", "trainer.lr is for networks"),
        ("model=forest model.trees=0", "model.trees must be greater"),
        ("to=report.pdf", "must end in one of .md"),
        ("executor=slrum", "Did you mean slurm"),
        ("executor.partition=x", "no option executor.partition with executor=local"),
        ("executor=slurm executor.cpus=0", "executor.cpus must be greater"),
        ("executor=slurm +executor.cpu=2", "Did you mean executor.cpus"),
        ("executor=slurm trainer.device=cuda", "executor.gpus=0"),
        ("executor.kind=cloud", "executor.kind must be local or slurm"),
        ("hydra/launcher=joblib", "-m hydra/launcher=NAME"),
        ("-m hydra/launcher=jolbib", "Did you mean joblib"),
        ("-m hydra/launcher=jolbib --cfg job", "Did you mean joblib"),
        ("-m hydra/launcher=joblib hydra.launcher.n_job=2 --cfg job", "hydra.launcher.n_job"),
        ("-m hydra/launcher=joblib executor=slurm --cfg job", "Choose one"),
        ("-m trainer.lr=range(0,1,0)", "not a valid range"),
        ("executor=slurm executor.sbatch.job_name=x", "executor.sbatch.job_name"),
        ("dataset=table", "dataset.edges=FILE"),
        ("dataset=table dataset.edges=none.csv", "dataset.edges=none.csv is not a file"),
        ("dataset=table dataset.lable=x", "Did you mean dataset.label"),
        (
            "dataset=table dataset.edges=x dataset.shares=[1,2]",
            "dataset.shares must be three positive fractions",
        ),
        ("inspect trainer.lr=1", "only the dataset's options"),
        ("report -m", "report does not take --multirun"),
        ("-m trainer.threads=1,2", "not part of a run's identity"),
        ("model=pyg model.args.haeds=2", "Did you mean heads"),
    ],
)
def test_invalid_input_prints_short_message_and_writes_nothing(gnn_run, tmp_path, command, message):
    result = gnn_run(*command.split())
    assert result.status == 2
    assert message in result.err
    assert len(result.err.splitlines()) <= 3
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model/gat.yaml", "hidden: 3", "model/gat.yaml has the name of a built-in config"),
        ("recipe/presets/gat_cora.yaml", "{}", "gat_cora.yaml has the name of a built-in config"),
        ("model/custom.yaml", "a: [", r"model/custom.yaml., line \d"),
    ],
)
def test_error_names_conflicting_or_malformed_file(compose_config, write_config, name, content, message):
    write_config(name, content)
    with pytest.raises(InputError, match=message):
        compose_config("model=custom")


@pytest.mark.parametrize(
    "argv",
    [["--help"], ["trainer.lrr=1"], ["trainer.lr=-1"], ["--cfg", "job"], ["tune", "trails=1"], ["report"]],
)
def test_commands_without_training_do_not_import_torch(argv):
    program = (
        f"import sys; from gnn_runner.cli.main import main; main({argv}); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
