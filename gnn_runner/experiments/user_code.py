"""Finds the source files of custom components, which are part of a run's identity and are saved with it."""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gnn_runner.errors import InputError

# A result records the versions of these, and the code fingerprint covers this package.
LIBRARIES = ("gnn_runner", "torch", "torch_geometric")

# Python imports a file once, so its first content is the code that this process runs.
_file_contents: dict[Path, bytes] = {}


def collect_user_sources(config: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the source of each import path in `config` and of its imports, except installed libraries.

    The import paths are the values of `_target_`, and those of `conv` that contain a dot. A package is
    included in full. The keys are paths relative to the file's `sys.path` entry.
    """
    sources: dict[str, bytes] = {}
    for key, target in iterate_strings(config):
        module_name = target.partition(".")[0]
        is_import_path = key == "_target_" or (key == "conv" and "." in target)
        if not is_import_path or module_name in LIBRARIES:
            continue
        if module_name == "__main__":
            raise InputError(
                f"{key}={target} is in __main__, which workers and saved runs cannot import. "
                "Move it to a module, or pass the object to run_experiment."
            )
        if location := _find_module(module_name):
            _add_sources(location, sources)
    return sources


def unload_edited_modules() -> None:
    """If a user's file has changed since it was read, make the next import read all such files again."""
    with suppress(OSError):
        if all(file.read_bytes() == content for file, content in _file_contents.items()):
            return
    paths = set(map(str, _file_contents))
    for name, module in list(sys.modules.items()):
        if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in paths:
            del sys.modules[name]
    for path in paths:
        # Bytecode is reused if the source has the same size and was modified in the same second.
        with suppress(OSError):
            Path(importlib.util.cache_from_source(path)).unlink()
    _file_contents.clear()
    importlib.invalidate_caches()


def iterate_strings(config: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string value in the nested `config`, with its innermost key."""
    if isinstance(config, str):
        yield key, config
    elif isinstance(config, Mapping):
        for child_key, value in config.items():
            yield from iterate_strings(value, child_key)
    elif isinstance(config, list):
        for value in config:
            yield from iterate_strings(value, key)


def is_installed(location: Path) -> bool:
    """Return whether `location` belongs to an installed distribution."""
    return "site-packages" in location.parts or "dist-packages" in location.parts


def _find_module(name: str) -> Path | None:
    """Return the file or the package directory of a top-level module."""
    spec = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _add_sources(location: Path, sources: dict[str, bytes]) -> None:
    for file in sorted(location.rglob("[!.]*.py")) if location.is_dir() else [location]:
        relative_path = file.relative_to(location.parent).as_posix()
        if relative_path in sources:
            continue
        if file not in _file_contents:
            _file_contents[file] = file.read_bytes()
        sources[relative_path] = _file_contents[file]
        for name in _find_imported_names(sources[relative_path]):
            imported = None if name in LIBRARIES else _find_module(name)
            if imported and not is_installed(imported):
                _add_sources(imported, sources)


def _find_imported_names(source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        # Importing the file reports this, if the run needs it.
        return set()
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [
        node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level
    ]
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
