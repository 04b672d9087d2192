"""Selects the rows or columns of a table by name."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from gnn_runner.errors import InputError, suggest_names


def match_names(key: str, patterns: Sequence[str], names: Collection[str]) -> list[str]:
    """Return the `names` that match, in the order of `patterns`, which are the values of the option `key`.

    A pattern is a name, or a wildcard pattern that ignores letter case. No pattern selects all.
    """
    selected_names = []
    for pattern in patterns:
        matches = [name for name in names if fnmatchcase(name.lower(), pattern.lower())]
        if pattern not in names and not matches:
            raise InputError(f"{key}={pattern} is not in this table. {suggest_names(pattern, names)}")
        selected_names += [pattern] if pattern in names else matches
    return list(dict.fromkeys(selected_names if patterns else names))
