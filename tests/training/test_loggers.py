"""Reads the event files through a local TensorBoard server."""

import json
import re
import subprocess
import sys
import time
import urllib.request

import pytest

from tests.commands import read_results


@pytest.fixture
def query_tensorboard(gnn_run, tmp_path):
    for overrides in (["model=gat", "model.hidden=[4]"], ["model=chebyshev"], ["model=chebyshev", "seed=1"]):
        assert gnn_run(*overrides, "trainer.max_epochs=5").status == 0
    command = [sys.executable, "-m", "tensorboard.main", "--logdir=outputs", "--host=127.0.0.1", "--port=0"]
    with subprocess.Popen([*command, "--load_fast=false"], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(match[0] for line in server.stderr if (match := re.search(r"http://127\S+/", line)))

            def request_json(path, query=None):
                body, headers = query and json.dumps(query).encode(), {"Content-Type": "text/plain"}
                with urllib.request.urlopen(urllib.request.Request(url + path, body, headers)) as response:
                    return json.load(response)

            deadline = time.monotonic() + 60
            while sum(len(tags) for tags in request_json("data/plugin/scalars/tags").values()) < 3 * 13:
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield request_json
        finally:
            server.kill()


def test_tensorboard_serves_curves_and_one_hparams_row_per_run(query_tensorboard, tmp_path):
    experiment = query_tensorboard("data/plugin/hparams/experiment", {"experimentName": ""})
    columns = {column["name"] for column in experiment["hparamInfos"]}
    assert columns >= {"model.name", "model.heads", "model.order", "trainer.lr", "seed", "dataset.synthetic"}

    query = {"startIndex": 0, "sliceSize": 99, "allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"]}
    rows = query_tensorboard("data/plugin/hparams/session_groups", query)["sessionGroups"]
    assert len(rows) == 3
    for row, result in zip(sorted(rows, key=lambda row: row["name"]), read_results(tmp_path), strict=True):
        assert (row["hparams"]["model.name"], row["hparams"]["seed"]) == (result["model"], result["seed"])
        metric_values = {metric["name"]["tag"]: metric["value"] for metric in row["metricValues"]}
        assert metric_values["result/test_accuracy"] == pytest.approx(result["test"]["accuracy"])
        curve = query_tensorboard(f"data/plugin/scalars/scalars?run={row['name']}&tag=val/loss")
        assert [step for _, step, _ in curve] == [1, 2, 3, 4, 5]
        assert curve[result["best_epoch"] - 1][2] == pytest.approx(result["val"]["loss"])
