"""Errors that the user can fix, which are shown as a message without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """An option, file or argument is invalid. The message names it."""


def suggest_names(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the `valid_names` closest to `name`, or lists all if none is close."""
    names = sorted(valid_names)
    # A common section prefix would make every pair of keys similar, so it is not compared.
    section = name.rpartition(".")[0] + "."
    prefix_length = len(section) if all(choice.startswith(section) for choice in names) else 0
    names_by_suffix = {choice.lower()[prefix_length:]: choice for choice in names}
    if close_matches := difflib.get_close_matches(name.lower()[prefix_length:], names_by_suffix):
        return f"Did you mean {' or '.join(names_by_suffix[suffix] for suffix in close_matches)}?"
    return f"Valid: {', '.join(names) or 'none'}."
