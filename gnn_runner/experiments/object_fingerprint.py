"""Fingerprints a class or function in memory by its bytecode and the values that it can read."""

import copyreg
import dis
import importlib
import inspect
import logging
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import torch

from gnn_runner.experiments.code_fingerprint import PACKAGE, compute_code_fingerprint
from gnn_runner.experiments.user_code import LIBRARIES, is_installed
from gnn_runner.storage import compute_digest

# Documentation, source positions, and caches that Python or PyG's `MessagePassing` fill on first use.
IGNORED_ATTRIBUTES = (
    *("__doc__", "__module__", "__firstlineno__", "__static_attributes__", "__dict__", "__weakref__"),
    *("__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__", "__slotnames__"),
    *("__classcell__", "__classdictcell__", "__dataclass_fields__", "_abc_impl"),
    *("_orig_propagate", "_jinja_propagate", "_orig_edge_updater", "_jinja_edge_updater"),
)
SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS

logger = logging.getLogger(__name__)


def compute_object_fingerprint(factory: Any) -> str:
    """Return a digest of `factory`'s code, defaults, closure, bound arguments and the globals that it reads.

    The user's functions, classes and modules are followed recursively. Installed libraries count by name.
    If a value cannot be serialized, the digest is random, so that no stored result is reused.
    """
    serializer = _Serializer()
    try:
        digest = serializer.compute_digest(factory)
    except Exception as error:
        logger.warning(
            "The model references a value that cannot be fingerprinted (%s), so its runs are not reused.",
            error,
        )
        return compute_digest([uuid.uuid4().bytes])
    return compute_digest([digest.encode(), compute_code_fingerprint(serializer.package_paths, {}).encode()])


class _Serializer:
    """Collects in `package_paths` the objects of this package that it finds."""

    def __init__(self) -> None:
        self.package_paths: set[str] = set()
        # Holds each object, so that its id is not reused.
        self._visited: dict[int, tuple[int, Any]] = {}

    def compute_digest(self, value: Any) -> str:
        return compute_digest(self._serialize(value))

    def _serialize(self, value: Any) -> Iterator[bytes]:
        kind = type(value)
        yield kind.__qualname__.encode()
        if value is None or value is ... or kind in (bool, int, float, complex, str, bytes):
            yield repr(value).encode()
        elif kind in (set, frozenset):
            yield from sorted(self._compute_independent_digest(item).encode() for item in value)
        elif kind is tuple:
            yield str(len(value)).encode()
            for item in value:
                yield from self._serialize(item)
        elif id(value) in self._visited:
            yield f"reference {self._visited[id(value)][0]}".encode()
        else:
            self._visited[id(value)] = len(self._visited), value
            yield from self._serialize(self._get_state(value))

    def _compute_independent_digest(self, value: Any) -> str:
        """Return a digest that does not depend on the iteration order of the set that holds `value`."""
        visited = dict(self._visited)
        digest = self.compute_digest(value)
        self._visited = visited
        return digest

    def _get_state(self, value: Any) -> Any:
        """Return the values that determine the behavior of `value`."""
        if type(value) is list:
            return tuple(value)
        if type(value) in (dict, MappingProxyType):
            return tuple(value.items())
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return str(value.dtype), tuple(value.shape), value.requires_grad, compute_digest([content.data])
        if isinstance(value, torch.Tensor):
            coo = value.detach().to_sparse_coo().coalesce()
            return str(value.layout), tuple(value.shape), coo.indices(), coo.values()
        if isinstance(value, ModuleType):
            if _is_library(value.__name__):
                return self._record_path(value.__name__)
            return tuple(item for item in vars(value).items() if not item[0].startswith("__"))
        if isinstance(value, type | FunctionType) and _is_library_object(value):
            return self._record_path(f"{value.__module__}.{value.__qualname__}")
        if isinstance(value, type):
            return value.__name__, type(value), value.__bases__, _get_attributes(value)
        if isinstance(value, FunctionType):
            return self._get_function_state(value)
        if isinstance(value, CodeType):
            return _get_code_state(value)
        if isinstance(value, CellType):
            # A cell is empty until its variable is assigned.
            with suppress(ValueError):
                return (value.cell_contents,)
            return ()
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return value.func
        if inspect.isgetsetdescriptor(value) or inspect.ismemberdescriptor(value):
            return value.__name__
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            # Pickled by name, as `functools.cache` wrappers are.
            return getattr(value, "__module__", None), reduced, getattr(value, "__wrapped__", None)
        return tuple(tuple(part) if isinstance(part, Iterator) else part for part in reduced)

    def _get_function_state(self, function: FunctionType) -> tuple[Any, ...]:
        state = (
            function.__closure__,
            function.__defaults__,
            function.__kwdefaults__,
            _get_attributes(function),
        )
        module_name = function.__globals__.get("__name__", "")
        if _is_library(module_name):
            # A library's method, or a closure such as a decorator's wrapper.
            return self._record_path(f"{module_name}.{function.__code__.co_qualname}"), state
        return function.__code__, state, tuple(self._find_dependencies(function))

    def _find_dependencies(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        """Yield the globals that `function` reads and the modules that it imports, with their names."""
        codes, module_name = [function.__code__], ""
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            for instruction in dis.get_instructions(code):
                name = instruction.argval
                if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                    if name in function.__globals__:
                        yield name, function.__globals__[name]
                    elif name in ("globals", "eval", "exec"):
                        raise ValueError(f"{function.__qualname__} calls {name}()")
                elif instruction.opname in ("IMPORT_NAME", "IMPORT_FROM"):
                    if instruction.opname == "IMPORT_NAME":
                        module_name = name
                    else:
                        name = f"{module_name}.{name}".lstrip(".")
                    # The name may be relative to the function's package, or may not be a module.
                    for path in (name, f"{function.__globals__.get('__package__')}.{name}"):
                        with suppress(ImportError, ValueError):
                            yield name, importlib.import_module(path)

    def _record_path(self, path: str) -> str:
        if path.partition(".")[0] == PACKAGE:
            self.package_paths.add(path)
        return path


def _get_attributes(owner: type | FunctionType) -> tuple[tuple[str, Any], ...]:
    # PyG generates `propagate` and other methods into modules with this prefix.
    generated_prefix = f"{owner.__module__}_{owner.__name__}_"
    return tuple(
        (name, value)
        for name, value in vars(owner).items()
        if name not in IGNORED_ATTRIBUTES
        and not (isinstance(value, FunctionType) and str(value.__module__).startswith(generated_prefix))
    )


def _get_code_state(code: CodeType) -> tuple[Any, ...]:
    # Constants are taken by value, because a docstring shifts their indices.
    instructions = tuple(
        (instruction.opname, instruction.argval, instruction.opcode in dis.hasconst or instruction.arg)
        for instruction in dis.get_instructions(code)
    )
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return instructions, counts, code.co_varnames, code.co_flags & SIGNATURE_FLAGS, code.co_exceptiontable


def _is_library_object(value: type | FunctionType) -> bool:
    """Return whether `value` is identified by its name in a library, unlike a wrapper with a copied name."""
    module_name = value.__module__ or ""
    if isinstance(value, FunctionType):
        is_importable = getattr(sys.modules.get(module_name), value.__name__, None) is value
        return is_importable and _is_library(module_name)
    return "<locals>" not in value.__qualname__ and _is_library(module_name)


def _is_library(module_name: str) -> bool:
    top_level = module_name.partition(".")[0]
    if top_level in LIBRARIES or top_level in sys.stdlib_module_names:
        return True
    # A notebook's `__main__` may point to the file of its installed kernel.
    file = None if top_level == "__main__" else getattr(sys.modules.get(module_name), "__file__", None)
    return bool(file) and is_installed(Path(str(file)))
