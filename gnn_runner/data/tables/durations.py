"""Parses the options that are lengths of time."""

import math
import re

from gnn_runner.errors import InputError

SECONDS_PER_UNIT = {"w": 604_800, "d": 86_400, "h": 3_600, "min": 60, "s": 1}
DURATION_PATTERN = re.compile(rf"(.+?)\s*({'|'.join(SECONDS_PER_UNIT)})?", re.IGNORECASE)


def parse_duration(key: str, value: str | float, has_dates: bool) -> float:
    """Parse the value of the option `dataset.<key>`.

    Args:
        value: A number with a unit, such as `3d`, if `has_dates`. Otherwise a plain number. 0 needs no unit.

    Returns:
        The duration in seconds if `has_dates`, and otherwise in the unit of the time column.
    """
    match = DURATION_PATTERN.fullmatch(str(value).strip())
    try:
        number, unit = (float(match[1]), match[2]) if match else (math.nan, None)
    except ValueError:
        number, unit = math.nan, None
    duration = number * (SECONDS_PER_UNIT[unit.lower()] if unit else 1)
    if not 0 <= duration < math.inf or (duration and bool(unit) != has_dates):
        expected = (
            "a non-negative number with the unit s, min, h, d or w, such as 3d, as dataset.time has dates"
            if has_dates
            else "a non-negative number without a unit, as dataset.time has numbers"
        )
        raise InputError(f"dataset.{key}={value} must be {expected}.")
    return duration


def format_duration(duration: float, has_dates: bool) -> str:
    """Format a result of `parse_duration`, with the largest unit that divides it."""
    if not (has_dates and duration):
        return f"{duration:.15g}"
    unit = next((unit for unit, seconds in SECONDS_PER_UNIT.items() if duration % seconds == 0), "s")
    return f"{duration / SECONDS_PER_UNIT[unit]:.15g}{unit}"
