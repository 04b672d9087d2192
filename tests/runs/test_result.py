import json
import math
import pickle
from pathlib import Path

import pytest

from gnn_runner.errors import InputError
from gnn_runner.runs.directory import RunDirectory

RELEASED_PATHS = sorted((Path(__file__).parents[1] / "format_1/data/runs").rglob("result.json"))
DONE = json.loads(RELEASED_PATHS[0].read_bytes())
OUTCOME_KEYS = list(DONE)[list(DONE).index("val") : list(DONE).index("synthetic")]
CRASHED = {key: value for key, value in DONE.items() if key not in OUTCOME_KEYS} | {
    "status": "failed",
    "error": "Cannot read \udcff.csv",
}


def write_result_file(path, content):
    (path / "result.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return RunDirectory(path)


@pytest.mark.parametrize("path", RELEASED_PATHS, ids=lambda path: path.parents[2].name)
def test_released_result_is_rewritten_byte_for_byte(path, tmp_path):
    result = RunDirectory(path.parent).read_result()
    assert result.directory == path.parent and result.val == json.loads(path.read_bytes())["val"]
    RunDirectory(tmp_path).write_result(pickle.loads(pickle.dumps(result)))
    assert (tmp_path / "result.json").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        CRASHED,
        CRASHED | {"diverged": False},
        {key: value for key, value in DONE.items() if not key.startswith("test")} | {"pruned": True},
        DONE | {"epochs": 0, "best_epoch": 0, "parameters": 0},
        DONE | {"val": DONE["val"] | {"loss": math.inf}},
        DONE | {"recipe": {"name": "paper", "paper": None}},
    ],
    ids=["crashed", "failed", "pruned", "trees", "infinite_loss", "recipe"],
)
def test_round_trip_keeps_keys(content, tmp_path):
    result = write_result_file(tmp_path, content).read_result()
    assert result.to_dict() == content
    assert (result.val, result.test) == (content.get("val", {}), content.get("test", {}))


def test_unknown_keys_are_ignored(tmp_path):
    assert write_result_file(tmp_path, DONE | {"later_key": ["new"]}).read_result().to_dict() == DONE


def test_only_done_result_is_finished(tmp_path):
    assert RunDirectory(tmp_path).read_result() is None
    assert write_result_file(tmp_path, CRASHED).read_finished_result() is None
    assert write_result_file(tmp_path, DONE).read_finished_result().seed == DONE["seed"]


@pytest.mark.parametrize(
    "content",
    [
        "{",
        "[]",
        {"format": 1},
        {key: value for key, value in DONE.items() if key != "format"},
        DONE | {"val": {}},
        DONE | {"test": {"loss": 1.0}},
        DONE | {"digests": {}},
        DONE | {"seed": "first"},
    ],
)
def test_corrupt_result_raises_short_error(content, tmp_path):
    with pytest.raises(InputError) as error:
        write_result_file(tmp_path, content).read_result()
    expected = f"{tmp_path / 'result.json'} is corrupt. Delete its directory to compute that run again."
    assert str(error.value) == expected


def test_later_format_is_rejected(tmp_path):
    with pytest.raises(InputError, match="has format 2"):
        write_result_file(tmp_path, DONE | {"format": 2}).read_result()
