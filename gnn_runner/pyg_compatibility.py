"""Workarounds for three defects of PyG 2.8, applied when PyG is imported and only if the defect is present.

An import hook keeps `import gnn_runner` cheap, and also covers a custom model that imports PyG itself.
`tests/test_pyg_compatibility.py` fails once a workaround can be deleted.
"""

import sys
import typing
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def install_import_hook() -> None:
    """Apply the workarounds on the first import of PyG, or now if it is already imported."""
    if "torch_geometric" in sys.modules:
        _patch_eval_type()
    else:
        sys.meta_path.insert(0, _PyGFinder())


class _PyGFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _EXECUTOR_BY_MODULE:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec:
            spec.loader.exec_module = partial(_EXECUTOR_BY_MODULE[name], spec.loader.exec_module)
        return spec


def _execute_pyg(exec_module: Callable[[ModuleType], None], module: ModuleType) -> None:
    """PyG passes two dataclasses to `torch.jit.script`, which is deprecated, and removed in torch 2.16."""
    from torch import jit

    warnings.filterwarnings("ignore", "`torch.jit.script` is ")
    is_removed = not hasattr(jit, "script")
    if is_removed:
        vars(jit)["script"] = lambda dataclass: dataclass
    try:
        exec_module(module)
    finally:
        if is_removed:
            del vars(jit)["script"]
    _patch_eval_type()


def _execute_without_dynamo(exec_module: Callable[[ModuleType], None], module: ModuleType) -> None:
    """Skip this module's import of `torch._dynamo`, which takes a second. torch loads it on first use."""
    flags: Any = sys.modules["torch_geometric.typing"]
    previous, flags.WITH_PT20 = flags.WITH_PT20, False
    try:
        exec_module(module)
    finally:
        flags.WITH_PT20 = previous


_EXECUTOR_BY_MODULE = {"torch_geometric": _execute_pyg, "torch_geometric.isinstance": _execute_without_dynamo}


def _patch_eval_type() -> None:
    """PyG's `eval_type` omits the argument `type_params`, which Python 3.15 requires."""
    inspector: Any = sys.modules["torch_geometric.inspector"]
    try:
        inspector.eval_type(int, {})
    except TypeError:
        inspector.eval_type = _evaluate_type


def _evaluate_type(annotation: Any, namespace: dict[str, Any]) -> Any:
    reference = typing.ForwardRef(annotation) if isinstance(annotation, str) else annotation
    return vars(typing)["_eval_type"](reference, namespace, None, ())
