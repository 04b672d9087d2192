import json

import pytest

from gnn_runner.data.demo import load_demo
from gnn_runner.errors import InputError
from gnn_runner.training.saved_model import load_model
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer
from tests.commands import NETWORKS, list_run_directories, read_results

IN_MEMORY_TARGET = "gnn_runner.experiments.in_memory.model_0123"


@pytest.mark.parametrize("model", NETWORKS)
def test_moved_model_reproduces_recorded_score(gnn_run, tmp_path, model):
    gnn_run(f"model={model}", "trainer.max_epochs=3", "trainer.device=cpu")
    (result,), (run_directory,) = read_results(tmp_path), list_run_directories(tmp_path)
    moved = run_directory.rename(tmp_path / "moved")
    assert "gnn_runner" not in (moved / "model.json").read_text()
    dataset = (
        load_demo().symmetrized
        if json.loads((moved / "model.json").read_text())["symmetrize"]
        else load_demo()
    )
    trainer = Trainer(load_model(moved), dataset, TrainerSettings(device="cpu"))
    assert trainer.evaluate("test").items() <= result["test"].items()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "has format 99"),
        ({"network": "builtins.print"}, "trust_code"),
        ({"network": f"{IN_MEMORY_TARGET}.__init__"}, "trust_code"),
        (
            {"network": IN_MEMORY_TARGET, "arguments": {"order": {}, "x": {"_target_": "builtins.dict"}}},
            "trust_code",
        ),
        ({"network": "gcn"}, "cannot be loaded"),
    ],
)
def test_load_model_rejects_invalid_metadata(gnn_run, tmp_path, change, message):
    gnn_run("model=chebyshev", "trainer.max_epochs=1")
    (run_directory,) = list_run_directories(tmp_path)
    metadata = json.loads((run_directory / "model.json").read_text()) | change
    del metadata["arguments"]["order"]
    (run_directory / "model.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=message):
        load_model(run_directory)
