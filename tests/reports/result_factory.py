"""Builds run results for tests that need no training."""

from gnn_runner.runs.result import RunResult


def make_result(**fields):
    defaults = {
        "status": "done",
        "model": "gcn",
        "dataset": "demo",
        "seed": 0,
        "metric": "accuracy",
        "val": {"accuracy": 0.5},
        "digests": {"labels": "a", "split": "b"},
        "fingerprints": {"settings": "c", "data": "d", "code": "e"},
    }
    return RunResult.model_validate(defaults | fields)
