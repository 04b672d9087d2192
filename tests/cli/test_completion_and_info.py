import shutil
import subprocess
import sys

import pytest
import yaml

from gnn_runner.cli.completion import complete_line


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("gnn-run li", ["list"]),
        ("gnn-run model=gcn", ["model=gcn", "model=gcnii"]),
        ("gnn-run -m model=gat,ml", ["model=gat,mlp"]),
        ("gnn-run mod", ["model.", "model="]),
        ("gnn-run model=appnp model.al", ["model.alpha="]),
        ("gnn-run dataset.task=link_prediction readout.de", ["readout.decoder="]),
        ("gnn-run trainer.optimizer=ad", ["trainer.optimizer=adam", "trainer.optimizer=adamw"]),
        ("gnn-run tune tri", ["trials="]),
        ("gnn-run clean yes=", ["yes=false", "yes=true"]),
        ("gnn-run list ta", ["tags="]),
        ("gnn-run --inf", ["--info"]),
        ("gnn-run --cfg ", ["job"]),
        ("gnn-run dataset.edges=", []),
        ("gnn-run unknown 'a", []),
    ],
)
def test_completion_candidates(line, expected):
    assert complete_line(line) == expected


@pytest.mark.skipif(not shutil.which("bash"), reason="no bash")
def test_bash_script_completes_the_text_after_the_equals_sign(gnn_run):
    line = "gnn-run model=gcn"
    candidates = gnn_run("--complete", line).out
    script = gnn_run("completion", "shell=bash").out + (
        f"print_candidates() {{ printf '{candidates}'; }}\n"
        f"COMP_WORDBREAKS=' =' COMP_LINE='{line}' COMP_POINT={len(line)}\n"
        '_gnn_run print_candidates; echo "${COMPREPLY[@]}"'
    )
    assert subprocess.check_output(["bash", "-c", script], text=True) == "gcn gcnii\n"


def test_run_management_and_completion_do_not_import_torch(tmp_path):
    commands = [["list", "out=."], ["clean", "out=."], ["--complete", "gnn-run model."], ["--info"]]
    program = (
        "import sys; from gnn_runner.cli.main import main\n"
        f"sys.exit(any(map(main, {commands})) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True).returncode == 0


def test_info_lists_the_selected_files_without_training(gnn_run, tmp_path):
    output = gnn_run("--info", "model=gcn", "dataset=cora").out
    assert all(text in output for text in ("recipe/paper/gcn/cora", "Config search path", "BasicLauncher"))
    assert "Config:" in output and not list(tmp_path.iterdir())
    assert gnn_run("--info", "searchpath").out.count(":\n") == 1
    assert "Did you mean defaults" in gnn_run("--info", "default").err


def test_out_and_labels_are_interpolated(gnn_run):
    overrides = ["model=gcn,mlp", "out=a b/${model.name}/${now:%f}", "name=${model.name} (1)", "tags=x,1,x"]
    first, second = yaml.safe_load_all(gnn_run("-m", *overrides, "--cfg", "job").out)
    assert first["out"].startswith("a b/gcn/") and second["out"] == first["out"].replace("gcn", "mlp")
    assert (second["name"], second["tags"]) == ("mlp (1)", ["x", "1"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("out=${seed} runs=2", "the same in every run"),
        ("out=${model}", "${model.name}"),
        ("out=${absent}", "absent"),
        ("-m name=a,b", "several values"),
        ("task=link_prediction", "dataset.task"),
    ],
)
def test_invalid_override_is_rejected(gnn_run, overrides, message):
    command = gnn_run(*overrides.split(), "--cfg", "job")
    assert command.status == 2 and message in command.err


def test_task_file_yields_to_user_files_and_overrides(gnn_run, tmp_path):
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/custom.yaml").write_text(
        "defaults: [demo, _self_]\ntask: link_prediction\nsplit_seed: 7"
    )
    config = yaml.safe_load(gnn_run("-cd", ".", "dataset=custom", "trainer.patience=3", "--cfg", "job").out)
    assert (config["dataset"]["split_seed"], config["trainer"]["patience"]) == (7, 3)
    assert config["readout"]["decoder"] == "dot"
    output = gnn_run(
        "tune", "model=gcn", "dataset=cora", "dataset.task=link_prediction", "--info=defaults"
    ).out
    assert "gcn/link_prediction" in output and "gcn/cora" not in output
