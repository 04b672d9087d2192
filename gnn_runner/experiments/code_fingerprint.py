"""Fingerprints the part of this package that is reachable from a set of entry points."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache

from gnn_runner.experiments.source_analysis import ModuleSource, Statement, normalize_code
from gnn_runner.storage import PACKAGE_DIRECTORY, compute_digest, get_cache_directory, write_atomically

PACKAGE = "gnn_runner"
# These list alternatives, and are not followed. The alternative that a run selects is an entry point itself.
REGISTRIES = frozenset({"BUILT_IN_NETWORKS", "ESTIMATOR_FACTORIES", "get_estimator_class", "__all__"})


def compute_code_fingerprint(entry_points: Iterable[str], user_sources: Mapping[str, bytes]) -> str:
    """Return a digest of the code that a run can execute, without comments, docstrings and formatting.

    Args:
        entry_points: Dotted paths of functions, classes or modules of this package.
        user_sources: The user's files by relative path. They count in full, with what they use of
            this package.
    """
    return _load_fingerprint(tuple(sorted(set(entry_points))), tuple(sorted(user_sources.items())))


@cache
def _load_fingerprint(entry_points: tuple[str, ...], files: tuple[tuple[str, bytes], ...]) -> str:
    # Parsing takes a second, so the result is stored under a digest of the raw files.
    key = compute_digest([_PACKAGE_DIGEST.encode(), repr((entry_points, files)).encode()])
    cache_path = get_cache_directory() / "code" / key
    with suppress(OSError):
        return cache_path.read_text()
    fingerprint = _compute_fingerprint(entry_points, files)
    with suppress(OSError):
        write_atomically(cache_path, fingerprint.encode())
    return fingerprint


def _compute_fingerprint(entry_points: Iterable[str], files: Iterable[tuple[str, bytes]]) -> str:
    parts, paths = [], list(entry_points)
    for file_name, source in files:
        try:
            module = _parse_module(file_name, source)
        except (SyntaxError, ImportError):
            # Importing the file reports this, if the run needs it.
            parts += [file_name.encode(), source]
            continue
        parts += [file_name.encode(), normalize_code(ast.parse(source))]
        paths += module.star_imports
        paths += [path for statement in module.statements for path in statement.references]
        # `_target_` may name something that the file only imports.
        paths += [path for path in module.imports.values() if path not in _MODULE_FILES]
    for statement in find_reachable_statements(paths):
        parts += [statement.code, repr(sorted(statement.references)).encode()]
    return compute_digest(parts)


def find_reachable_statements(entry_points: Iterable[str]) -> list[Statement]:
    """Return the top-level statements that can affect `entry_points`, ordered by module and line.

    These are the functions and classes that they reference, directly or not; the constants and decorated
    functions of the modules that define those; and the statements with side effects in every imported module.
    """
    reached: set[Statement] = set()
    pending = [("reference", path) for path in entry_points]
    visited: set[tuple[str, str]] = set()
    while pending:
        kind, path = item = pending.pop()
        if item in visited or path.partition(".")[0] != PACKAGE:
            continue
        visited.add(item)
        module, attributes = _split_path(path)
        if kind == "import":
            statements = [statement for statement in module.statements if statement.has_side_effect]
            pending += [("import", name) for name in (*module.imported_paths, module.name.rpartition(".")[0])]
        else:
            statements = list(_select_statements(module, attributes[0] if attributes else None))
            pending.append(("import", module.name))
            pending += [("reference", target) for target in _follow_imports(module, attributes)]
        for statement in statements:
            if statement not in reached and not statement.names & REGISTRIES:
                reached.add(statement)
                pending += [("reference", reference) for reference in statement.references]
    return sorted(reached, key=lambda s: (s.module.name, s.node.lineno, s.node.col_offset))


def _select_statements(module: ModuleSource, name: str | None) -> Iterator[Statement]:
    """Yield the statements of `module` that a reference to `name` needs, or all if `name` is None."""
    if name is None:
        yield from module.statements
    elif name in module.definitions and name not in REGISTRIES:
        yield from module.definitions[name]
        yield from (statement for statement in module.statements if not statement.is_definition)


def _follow_imports(module: ModuleSource, attributes: list[str]) -> list[str]:
    """Return the paths in other modules that `attributes` of `module` may stand for."""
    paths = [".".join([name, *attributes]) for name in module.star_imports]
    if not attributes:
        submodules = (name for name in _MODULE_FILES if name.startswith(f"{module.name}."))
        return [*paths, *module.imports.values(), *submodules]
    name, *rest = attributes
    return [*paths, ".".join([module.imports[name], *rest])] if name in module.imports else paths


def _split_path(path: str) -> tuple[ModuleSource, list[str]]:
    """Return the innermost module in the dotted `path`, and the attribute names after it."""
    name, *attributes = path.split(".")
    while attributes and f"{name}.{attributes[0]}" in _MODULE_FILES:
        # A package may import a function under the name of the submodule that defines it.
        submodule = f"{name}.{attributes[0]}"
        if _load_module(name).imports.get(attributes[0], submodule) != submodule and len(attributes) == 1:
            break
        name, attributes = submodule, attributes[1:]
    return _load_module(name), attributes


@cache
def _load_module(name: str) -> ModuleSource:
    return _parse_module(*_MODULE_FILES[name])


def _parse_module(file_name: str, source: bytes) -> ModuleSource:
    return ModuleSource(_get_module_name(file_name), file_name.rpartition("/")[0].replace("/", "."), source)


def _get_module_name(file_name: str) -> str:
    return file_name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _read_package() -> dict[str, tuple[str, bytes]]:
    """Return the relative path and the source of each module of this package, by module name."""
    files = {}
    for directory, subdirectories, names in PACKAGE_DIRECTORY.walk():
        subdirectories[:] = [name for name in subdirectories if name not in ("__pycache__", "configs")]
        prefix = "/".join([PACKAGE, *directory.relative_to(PACKAGE_DIRECTORY).parts])
        for name in names:
            if name.endswith(".py") and not name.startswith("."):
                file_name = f"{prefix}/{name}"
                files[_get_module_name(file_name)] = file_name, (directory / name).read_bytes()
    return dict(sorted(files.items()))


# Read on import, because a later edit does not change the code that this process runs.
_MODULE_FILES = _read_package()
_PACKAGE_DIGEST = compute_digest(name.encode() + source for name, source in _MODULE_FILES.values())
