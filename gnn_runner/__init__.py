"""An experiment runner for graph neural networks. `docs/python-api.md` describes the functions below."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gnn_runner.pyg_compatibility import install_import_hook

if TYPE_CHECKING:
    from gnn_runner.api.clean import clean_runs as clean_runs
    from gnn_runner.api.compare import compare_models as compare_models
    from gnn_runner.api.explain import explain_prediction as explain_prediction
    from gnn_runner.api.inspect import inspect_dataset as inspect_dataset
    from gnn_runner.api.listing import list_runs as list_runs
    from gnn_runner.api.predict import predict as predict
    from gnn_runner.api.report import load_results as load_results
    from gnn_runner.api.report import report_runs as report_runs
    from gnn_runner.api.reproduce import reproduce_table as reproduce_table
    from gnn_runner.api.train import run_experiment as run_experiment
    from gnn_runner.api.tune import tune_hyperparameters as tune_hyperparameters
    from gnn_runner.errors import InputError as InputError

# Each name is imported on first access, so that `import gnn_runner` loads no third-party library.
_MODULE_BY_NAME = {
    "InputError": "errors",
    "clean_runs": "api.clean",
    "compare_models": "api.compare",
    "explain_prediction": "api.explain",
    "inspect_dataset": "api.inspect",
    "list_runs": "api.listing",
    "load_results": "api.report",
    "predict": "api.predict",
    "report_runs": "api.report",
    "reproduce_table": "api.reproduce",
    "run_experiment": "api.train",
    "tune_hyperparameters": "api.tune",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]


install_import_hook()
