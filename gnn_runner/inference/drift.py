"""Checks the features of new rows against what the model was trained on."""

import numpy as np

from gnn_runner.data.tables.features import Feature
from gnn_runner.data.tables.parsers import Numbers
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.errors import InputError

# A few rows may all be unusual, as when one suspicious payment is scored.
MIN_ROW_COUNT = 10


def detect_drift(table: SourceTable, feature: Feature, values: Numbers, is_strict: bool) -> list[str]:
    """Return notes on the values of `table` that are unlike those of training.

    Raises:
        InputError: If `is_strict` and most rows have such a value, as after a change of unit or of codes.
    """
    if feature.kind == "category":
        is_unseen, description = values == len(feature.categories), "a value that training never saw"
    else:
        is_unseen, description = np.isnan(values), "a blank, unlike any in training"
    unseen_count = 0 if feature.has_others or feature.has_missing else int(is_unseen.sum())
    findings = [(unseen_count, len(values), description)] if unseen_count else []
    if feature.bounds:
        low, high = np.sinh(feature.bounds) * feature.scale
        outside_count, present_count = int(((values < low) | (values > high)).sum()), int((~is_unseen).sum())
        # Some rows of any new table are outside the percentiles.
        if 2 * outside_count > present_count:
            description = f"a value outside the training range, about {low:.3g} to {high:.3g}"
            findings.append((outside_count, present_count, description))
    notes = []
    for affected_count, row_count, description in findings:
        notes.append(f"{feature.name}: {affected_count:,} of {row_count:,} rows have {description}.")
        if is_strict and 2 * affected_count > row_count and affected_count >= MIN_ROW_COUNT:
            raise InputError(
                f"{table.file}, column {notes[-1]} If its unit or its codes changed, convert the column. "
                "To score it as it is, set check_ranges=false."
            )
    return notes
