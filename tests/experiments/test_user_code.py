import re
import shutil
from pathlib import Path

import pytest

from gnn_runner.data.demo import load_demo
from gnn_runner.errors import InputError
from gnn_runner.training.saved_model import load_model
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer
from tests.commands import list_run_directories, read_results, run_command, write_custom_model

ARGUMENTS = "--config-dir", "mine", "model=my_net", "trainer.max_epochs=3", "trainer.device=cpu"


@pytest.fixture
def config_directory(tmp_path):
    """Write the example of docs/custom-models.md, and return its config directory."""
    page = (Path(__file__).parents[2] / "docs/custom-models.md").read_text()
    for name, content in re.findall(r"`(mine/\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    return tmp_path / "mine"


def test_saved_custom_model_requires_trust_code(config_directory, tmp_path):
    command_result = run_command(tmp_path, *ARGUMENTS, "runs=2", "executor.workers=2", "model.hidden=5")
    assert command_result.status == 0, command_result
    shutil.rmtree(config_directory)
    run_directory, result = list_run_directories(tmp_path)[0], read_results(tmp_path)[0]
    assert result["model"] == "my_net"
    with pytest.raises(InputError, match="trust_code"):
        load_model(run_directory)
    model = load_model(run_directory, trust_code=True)
    scores = Trainer(model, load_demo().symmetrized, TrainerSettings(device="cpu")).evaluate("test")
    assert scores and scores.items() <= result["test"].items()


def test_edit_to_imported_file_creates_new_run(gnn_run, config_directory, tmp_path):
    with (config_directory / "my_net.py").open("a") as file:
        file.write("import helper\n")
    (config_directory / "helper.py").write_text("SIZE = 1\n")
    gnn_run(*ARGUMENTS)
    (config_directory / "helper.py").write_text('"""Docstring."""\nSIZE = 1  # Comment.\n')
    assert "already finished" in gnn_run(*ARGUMENTS).out
    (config_directory / "helper.py").write_text("SIZE = 20\n")
    assert "finished earlier with" in gnn_run(*ARGUMENTS).out
    copies = sorted(
        (run_directory / "code/helper.py").read_text() for run_directory in list_run_directories(tmp_path)
    )
    assert copies == ["SIZE = 1\n", "SIZE = 20\n"]


LINEAR_SUBCLASS = "import torch\nclass Net(torch.nn.Linear):\n"


def test_edited_file_is_imported_again_in_same_process(gnn_run, tmp_path):
    source = "from torch_geometric.nn import GCN\n"
    source += "def Model(in_channels, out_channels): return GCN(in_channels, {}, 2, out_channels)"
    for width in (2, 3):
        arguments = write_custom_model(tmp_path, "edited_model", source.format(width))
        assert gnn_run(*arguments, "trainer.max_epochs=1").status == 0
    assert len({result["parameters"] for result in read_results(tmp_path)}) == 2


@pytest.mark.parametrize(
    ("module", "source", "status", "message"),
    [
        ("__main__", None, 2, "is in __main__"),
        ("absent", None, 2, "absent.Net cannot be imported"),
        ("misspelt", "import torch\ntorch.nothing\n", 2, "misspelt.py, line 2"),
        ("unfinished", "class Net(\n", 2, "SyntaxError"),
        ("no_channels", LINEAR_SUBCLASS + " pass", 2, "must take the argument in_channels"),
        (
            "too_wide",
            LINEAR_SUBCLASS
            + " def __init__(self, in_channels, out_channels): super().__init__(in_channels, 9)\n"
            " def forward(self, x, edge_index): return super().forward(x)",
            1,
            "here [1500, 4], but returned [1500, 9]",
        ),
    ],
)
def test_invalid_custom_model_reports_cause(gnn_run, tmp_path, module, source, status, message):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/custom.yaml").write_text(f"_target_: {module}.Net")
    if source:
        (tmp_path / f"{module}.py").write_text(source)
    command_result = gnn_run("--config-dir", ".", "model=custom")
    assert command_result.status == status
    assert message in command_result.out + command_result.err


def test_system_exit_in_model_fails_run(gnn_run, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/custom.yaml").write_text("_target_: exiting.Net")
    (tmp_path / "exiting.py").write_text(
        LINEAR_SUBCLASS + " def __init__(self, in_channels, out_channels): super().__init__(1, 1)\n"
        " def forward(self, x, edge_index): raise SystemExit(0)"
    )
    assert gnn_run("--config-dir", ".", "model=custom").status == 1
    assert read_results(tmp_path)[0]["status"] == "failed"


def test_workers_reject_code_edited_after_planning(config_directory, tmp_path):
    # The planner imports the file before the workers do, and importing it edits it.
    with (config_directory / "my_net.py").open("a") as file:
        file.write("with open(__file__, 'a') as source: source.write('EDITED = True\\n')\n")
    command_result = run_command(tmp_path, *ARGUMENTS, "runs=2", "executor.workers=2")
    assert command_result.status == 1 and "changed after this command started" in command_result.out
    assert not list(tmp_path.rglob("model.safetensors"))
