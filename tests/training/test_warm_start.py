"""Runs that start from another run: a higher `trainer.max_epochs`, and `trainer.init_from`."""

import shutil

import pytest
import safetensors.torch
import torch

from tests.commands import list_run_directories, read_results, read_weights
from tests.table_fixtures import ON_NODES, make_payment_tables, write_payment_tables

SMALL_RUN = "model=gcn", "trainer.max_epochs=2", "executor.workers=1"


def load_weights(output_directory):
    return safetensors.torch.load(*read_weights(output_directory))


def test_higher_max_epochs_continues_finished_run(gnn_run, tmp_path):
    arguments = "model=gcn", "model.norm=batch", "trainer.scheduler=step", "trainer.scheduler_epochs=3"
    gnn_run(*arguments, "trainer.max_epochs=2")
    (short_directory,) = list_run_directories("outputs")
    short_files = {path: path.read_bytes() for path in short_directory.iterdir()}
    assert "resumed from epoch 2" in gnn_run(*arguments, "trainer.max_epochs=5").out
    gnn_run(*arguments, "trainer.max_epochs=5", "out=fresh")
    (fresh_directory,) = list_run_directories("fresh")
    continued_directory = tmp_path.joinpath("outputs", *fresh_directory.parts[1:])
    assert read_weights(continued_directory) == read_weights(fresh_directory)
    assert {path: path.read_bytes() for path in short_directory.iterdir()} == short_files
    for override in ("trainer.lr=0.1", "seed=1"):
        assert "resumed" not in gnn_run(*arguments, "trainer.max_epochs=3", override).out
    assert "resumed from epoch 2" in gnn_run(*arguments, "trainer.max_epochs=3").out


def test_schedule_that_depends_on_max_epochs_is_not_continued(gnn_run, tmp_path):
    for count in (1, 2):
        gnn_run("model=gcn", "trainer.scheduler=cosine", f"trainer.max_epochs={count}")
    assert [result["resumed_from_epoch"] for result in read_results(tmp_path)] == [0, 0]
    assert not list(tmp_path.rglob("checkpoint*"))


def test_identity_has_digest_of_initial_weights(gnn_run, tmp_path):
    gnn_run(*SMALL_RUN, "runs=2", "out=source")
    source, other_source = list_run_directories("source")
    arguments = *SMALL_RUN, "trainer.lr=1e-9", "trainer.init_from=a, b"
    shutil.copytree(source, "a, b")
    assert gnn_run(*arguments).status == 0
    torch.testing.assert_close(load_weights("outputs"), load_weights(source))
    assert gnn_run(*arguments[:-1], f"trainer.init_from={source}").status == 0
    assert len(read_results("outputs")) == 1
    shutil.copytree(other_source, "a, b", dirs_exist_ok=True)
    gnn_run(*arguments)
    assert len(read_results("outputs")) == 2

    (other_source / "model.safetensors").write_bytes(b"")
    for overrides, message in (
        (["model.hidden=5", f"trainer.init_from={source}"], "has shape"),
        (["model.layers=3", f"trainer.init_from={source}"], "does not fit this model"),
        ([f"trainer.init_from={source.parent}"], "Select one seed"),
        ([f"trainer.init_from={other_source}"], "is corrupt"),
    ):
        result = gnn_run(*SMALL_RUN, *overrides)
        assert result.status == 2 and message in result.err


def test_initial_weights_of_table_run(gnn_run, tmp_path):
    nodes, edges = make_payment_tables()
    write_payment_tables(tmp_path, nodes, edges)
    gnn_run(*SMALL_RUN, *ON_NODES, "out=source")
    (source,) = list_run_directories("source")
    arguments = *SMALL_RUN, *ON_NODES, f"trainer.init_from={source}"
    for overrides in (["dataset.split_seed=1"], ["dataset.split_seed=seed", "runs=2"]):
        result = gnn_run(*arguments, *overrides)
        assert result.status == 2 and "another split of the same labels" in result.err

    write_payment_tables(tmp_path, [dict(reversed(node.items())) for node in nodes], edges)
    result = gnn_run(*arguments)
    assert result.status == 2 and "has other input columns" in result.err

    write_payment_tables(tmp_path, [node | {"risky": int(int(node["id"]) % 9 == 0)} for node in nodes], edges)
    assert gnn_run(*arguments).status == 0
    assert any("trained on other labels" in note for note in read_results("outputs")[0]["notes"])
    assert float(load_weights("outputs")["shift"]) == pytest.approx(-2.08, abs=0.2)
    assert float(load_weights(source)["shift"]) != pytest.approx(-2.08, abs=0.2)
