"""Numeric labels that are more than a number: censored values such as `>1000`, and unit columns."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gnn_runner.data.tables.names import find_default_column
from gnn_runner.data.tables.parsers import Column, Mask, Numbers
from gnn_runner.errors import InputError

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
QUALIFIER_NAMES = ("relation", "qualifier", "unit", "units")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Intervals(NamedTuple):
    """Inclusive bounds on each row's value, which are equal for an exact value and NaN for a missing one."""

    low: Numbers
    high: Numbers


def split_comparison(text: str) -> tuple[str, str]:
    """Split `<=3` into its operator and its operand. A bare operand is compared with `=`."""
    text = text.strip().replace("\u2264", "<=").replace("\u2265", ">=")
    sign = next((sign for sign in COMPARISONS if text.startswith(sign)), "")
    return sign or "=", text.removeprefix(sign).strip()


def read_intervals(column: Column, positive: str | None) -> Intervals | None:
    """Return the intervals of a column of numbers of which some are censored, and None for other columns.

    Such a column is neither classes nor exact numbers, so it needs a threshold in `positive`.
    """
    cell = column.table.get_column_sql(column.name)
    if not column.table.query_aggregate(f"bool_or(regexp_matches({cell}, '^[<>\u2264\u2265]'))")[0]:
        return None
    texts, codes = column.factorize()
    bounds = np.full((len(texts), 2), np.nan)
    for index, text in enumerate(texts):
        sign, operand = split_comparison(text)
        if text and text.lower() not in column.na_markers:
            if not _NUMBER.fullmatch(operand):
                return None
            value = float(operand)
            low = -np.inf if "<" in sign else np.nextafter(value, np.inf) if sign == ">" else value
            high = np.inf if ">" in sign else np.nextafter(value, -np.inf) if sign == "<" else value
            bounds[index] = low, high
    if positive is None:
        # Two ranges, such as <=50 and >50, are two classes.
        if np.isinf(bounds).any(1).sum() == (~np.isnan(bounds[:, 0])).sum() == 2:
            return None
        problem = (
            "is a censored measurement, which is neither a number nor a class. Give a threshold, as in "
            "'dataset.positive=<100', or set dataset.task=multiclass if the values are classes."
        )
        column.raise_cell_error(np.isinf(bounds).any(1)[codes], problem)
    return Intervals(*bounds[codes].T)


def compare_intervals(intervals: Intervals, positive: str | None) -> tuple[Mask, Mask]:
    """Return which rows satisfy the comparison `positive`, and for which rows the interval decides it."""
    sign, operand = split_comparison(positive or "")
    if not _NUMBER.fullmatch(operand):
        raise InputError(f"dataset.positive={positive} is no number, and the label holds numbers.")
    threshold = float(operand)
    at_low, at_threshold, at_high = (
        COMPARISONS[sign](values, threshold)
        for values in (intervals.low, np.clip(threshold, *intervals), intervals.high)
    )
    return at_low, ~np.isnan(intervals.low) & (at_low == at_threshold) & (at_low == at_high)


def validate_qualifier_columns(column: Column) -> None:
    """Reject a label such as `Standard Value` whose `Standard Units` or `Standard Relation` vary by row."""
    table, name = column.table, column.name.lower()
    stems = [name, *re.findall("^(.*?)[ _-]?value$", name)]
    for candidate in (f"{stem}_{suffix}".lstrip("_") for stem in stems for suffix in QUALIFIER_NAMES):
        if qualifier := find_default_column(table, [candidate.replace(" ", "_")]):
            values = list(filter(None, dict.fromkeys(table.fetch_texts(qualifier)[column.is_present])))
            if len(values) > 1:
                raise InputError(
                    f"The values of {column.name} in {table.file} are not comparable, because {qualifier} "
                    f"has both {values[0][:20]} and {values[1][:20]}. Convert them to one unit, write a "
                    f"bound into the value as in >1000, and remove the column {qualifier}."
                )
