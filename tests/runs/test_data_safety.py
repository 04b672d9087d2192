"""No command loses a user's file, exposes a private one, or uses a corrupt one."""

import resource
import shutil
import signal
import stat

import pytest

from tests.commands import list_run_directories, read_results
from tests.table_fixtures import ON_NODES, make_payment_tables, read_csv, write_payment_tables

TRAIN_OVERRIDES = *ON_NODES, "model=gat", "trainer.max_epochs=1"


@pytest.fixture
def run_directory(gnn_run, tmp_path):
    nodes, edges = make_payment_tables()
    files = write_payment_tables(
        tmp_path, [row | {"manager": f"manager{row['age'] % 3}@example.com"} for row in nodes], edges
    )
    (tmp_path / "accounts.csv").chmod(0o600)
    assert gnn_run(*TRAIN_OVERRIDES, f"dataset.nodes={files['nodes']}").status == 0
    return list_run_directories(tmp_path)[0]


@pytest.mark.parametrize(
    "command",
    [
        "report to=notes.csv",
        "inspect to=notes.csv",
        "train to=notes.csv",
        "tune to=notes.csv",
        "compare to=notes.csv",
        "reproduce table=gat_transductive to=notes.csv",
        "predict run=outputs to=notes.csv",
        "explain run=outputs node=001 to=notes.csv",
        "explain run=outputs attention=notes.csv",
    ],
)
def test_unrelated_file_is_not_overwritten(gnn_run, run_directory, tmp_path, command):
    (tmp_path / "notes.csv").write_text("id,prediction\n1,mine\n")
    result = gnn_run(*command.split())
    assert result.status == 2 and "overwrite=true" in result.err
    assert (tmp_path / "notes.csv").read_text() == "id,prediction\n1,mine\n"


def test_only_unchanged_output_is_replaced(gnn_run, run_directory, tmp_path):
    path = tmp_path / "scores.csv"
    assert gnn_run("predict", "run=outputs").status == 0
    path.chmod(0o600)
    assert gnn_run("predict", "run=outputs").status == 0 and stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_text(path.read_text() + "reviewed\n")
    assert gnn_run("predict", "run=outputs").status == 2 and path.read_text().endswith("reviewed\n")
    assert gnn_run("predict", "run=outputs", "overwrite=true").status == 0 and len(read_csv(path)) == 120


def test_training_table_is_not_overwritten(gnn_run, run_directory, tmp_path):
    assert gnn_run("report", "to=accounts.csv").status == 2
    assert "is an input" in gnn_run("predict", "run=outputs", "to=accounts.csv", "overwrite=true").err
    assert len(read_csv(tmp_path / "accounts.csv")) == 120


def test_private_input_is_stored_only_in_owner_readable_tables(gnn_run, run_directory, tmp_path):
    tables = run_directory / "tables"
    assert all(not path.stat().st_mode & 0o077 for path in [tables, *tables.iterdir()])
    gnn_run("predict", "run=outputs")
    expected = [row["probability_yes"] for row in read_csv(tmp_path / "scores.csv")]
    shutil.rmtree(tables)
    assert not any(b"example.com" in path.read_bytes() for path in run_directory.iterdir())
    assert str(tmp_path) not in (run_directory / "model.json").read_text()
    gnn_run("predict", "run=outputs", "dataset.nodes=accounts.csv", "dataset.edges=payments.csv")
    assert [row["probability_yes"] for row in read_csv(tmp_path / "scores.csv")] == expected


@pytest.mark.parametrize("pattern", ["model.safetensors", "tables/edges-*"])
def test_corrupt_file_stops_predict(gnn_run, run_directory, pattern):
    (path,) = run_directory.glob(pattern)
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)
    result = gnn_run("predict", "run=outputs")
    assert result.status == 2 and f"{path.name} is corrupt" in result.err


def test_truncated_copy_is_not_linked(gnn_run, run_directory, tmp_path):
    (path,) = run_directory.glob("tables/edges-*")
    path.write_bytes(path.read_bytes()[:100])
    gnn_run(*TRAIN_OVERRIDES, "out=outputs", "seed=1")
    (new_directory,) = tmp_path.glob("outputs/*/*/*/seed-1")
    assert gnn_run("predict", f"run={new_directory}").status == 0
    (node_copy,) = new_directory.glob("tables/nodes-*")
    assert node_copy.stat().st_nlink == 2


def test_full_disk_during_copy_exits_2(gnn_run, tmp_path, monkeypatch):
    from gnn_runner.data.tables.source import SourceTable

    copy_to = SourceTable.copy_to

    def copy_with_size_limit(*arguments):
        limits, handler = (
            resource.getrlimit(resource.RLIMIT_FSIZE),
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
        )
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            copy_to(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)

    write_payment_tables(tmp_path, *make_payment_tables())
    with monkeypatch.context() as patch:
        patch.setattr(SourceTable, "copy_to", copy_with_size_limit)
        result = gnn_run(*TRAIN_OVERRIDES)
    assert result.status == 2 and "Free disk space" in result.err and not read_results(tmp_path), result
    assert gnn_run(*TRAIN_OVERRIDES).status == 0
