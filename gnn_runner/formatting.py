"""Text formatting that messages, reports and exported tables share."""

from typing import Any

# Matches text that a spreadsheet evaluates as a formula, but not a handle (@ann) or a phone number (+4420).
FORMULA_PATTERN = r"^\s*(=|[-+@].*[^\w. ])"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_value(value: Any) -> str:
    """Return an option's value in command-line syntax. None becomes the empty string."""
    if isinstance(value, list):
        return f"[{','.join(map(format_value, value))}]"
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def get_first_line(message: str) -> str:
    """Return the first line of `message`, ending in a full stop if further lines were dropped."""
    first_line, _, remainder = message.partition("\n")
    return first_line.removesuffix(":") + "." if remainder else first_line
