"""Splits Python source into top-level statements, with the names that each defines and references."""

import ast
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(eq=False)
class Statement:
    """A top-level statement other than an import."""

    node: ast.stmt
    module: "ModuleSource"

    @cached_property
    def names(self) -> set[str]:
        """The module-level names that it binds."""
        if isinstance(self.node, _DEFINITIONS):
            return {self.node.name}
        nodes = ast.walk(self.node)
        return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}

    @property
    def is_definition(self) -> bool:
        """Whether it has no effect unless referenced. A function's decorator may register the function."""
        return isinstance(self.node, ast.ClassDef) or (
            isinstance(self.node, _DEFINITIONS) and not self.node.decorator_list
        )

    @property
    def has_side_effect(self) -> bool:
        """Whether it can affect code that references nothing in its module."""
        if isinstance(self.node, ast.Assign):
            return any(isinstance(target, ast.Attribute | ast.Subscript) for target in self.node.targets)
        if isinstance(self.node, _DEFINITIONS):
            # `functools.singledispatch`, Numba and torch register implementations through decorators.
            decorators = " ".join(map(ast.unparse, self.node.decorator_list))
            return "register" in decorators or "overload" in decorators
        return not isinstance(self.node, ast.AnnAssign | ast.TypeAlias)

    @cached_property
    def code(self) -> bytes:
        """Its source without comments, docstrings and formatting."""
        return normalize_code(self.node)

    @cached_property
    def references(self) -> set[str]:
        """The absolute dotted paths of the globals that it reads and of what it imports."""
        paths, pending = set[str](), list[ast.AST]([self.node])
        while pending:
            node = pending.pop()
            attributes: list[str] = []
            while isinstance(node, ast.Attribute):
                attributes.insert(0, node.attr)
                node = node.value
            if isinstance(node, ast.Name):
                if node.id in self.module.imports:
                    paths.add(".".join([self.module.imports[node.id], *attributes]))
                if node.id in self.module.definitions:
                    paths.add(f"{self.module.name}.{node.id}")
            elif isinstance(node, ast.Import | ast.ImportFrom):
                paths.update(path for _, _, path in _parse_import(node, self.module.package))
            else:
                pending.extend(ast.iter_child_nodes(node))
        return paths


class ModuleSource:
    """The parsed source of the module `name`, whose relative imports start from `package`.

    Attributes:
        imports: The dotted path that each top-level import binds, by local name.
        imported_paths: The dotted paths that its top-level imports load.
        star_imports: The modules that it imports with `*`.
        definitions: The statements that bind each module-level name.
    """

    def __init__(self, name: str, package: str, source: bytes) -> None:
        self.name, self.package = name, package
        self.imports: dict[str, str] = {}
        self.imported_paths: list[str] = []
        self.star_imports: list[str] = []
        self.statements: list[Statement] = []
        self.definitions: dict[str, list[Statement]] = {}
        for node in ast.parse(source).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for local_name, bound_path, path in _parse_import(node, package):
                    self.imported_paths.append(path)
                    if local_name == "*":
                        self.star_imports.append(path)
                    else:
                        self.imports[local_name] = bound_path
            elif not _is_inert(node) and not _is_type_checking_block(node):
                self.statements.append(statement := Statement(node, self))
                for bound_name in statement.names:
                    self.definitions.setdefault(bound_name, []).append(statement)


def normalize_code(tree: ast.AST) -> bytes:
    """Return the code of `tree` without comments, docstrings and formatting. Modifies `tree` in place."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | _DEFINITIONS):
            node.body = [child for child in node.body if not _is_inert(child)]
    return ast.unparse(tree).encode()


def _is_inert(node: ast.stmt) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _is_type_checking_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "TYPE_CHECKING"


def _parse_import(node: ast.Import | ast.ImportFrom, package: str) -> Iterator[tuple[str, str, str]]:
    """Yield each local name, the path that it is bound to, and the path that is loaded."""
    for alias in node.names:
        if isinstance(node, ast.Import):
            top_level = alias.name.partition(".")[0]
            yield alias.asname or top_level, alias.name if alias.asname else top_level, alias.name
        elif package or not node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            path = module if alias.name == "*" else f"{module}.{alias.name}"
            yield alias.asname or alias.name, path, path
