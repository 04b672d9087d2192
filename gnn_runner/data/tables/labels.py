"""Parses the label columns, and infers the task from their values."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.measurements import (
    COMPARISONS,
    compare_intervals,
    read_intervals,
    split_comparison,
    validate_qualifier_columns,
)
from gnn_runner.data.tables.names import normalize_name
from gnn_runner.data.tables.parsers import FALSE, TRUE, Column
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.tasks import TaskName, get_task_class

TaskOption = Literal["auto", "binary", "multiclass", "multilabel", "regression"]

MAX_CLASSES = 1000
# Up to this many consecutive integers from 0 or 1 are classes.
MAX_NUMBERED_CLASSES = 20
MIN_RELATIVE_SPREAD = 1e-5
# These default missing-value markers are also ordinary class names.
AMBIGUOUS_MARKERS = ("na", "none", "-")
POSITIVE_NAMES = (*TRUE, "+", "pos", "positive", "active", "toxic", "fraud", "fraudulent", "illicit", "spam")
_INVALID_CELL_HINT = "Fix it, or set dataset.task=multiclass."


class Labels(NamedTuple):
    """The parsed labels. `task`, `classes`, `y` and `negative_class` are as in `Dataset`.

    Attributes:
        marker, marker_count: The first cell that is unlabelled but not blank, and the number of such cells.
    """

    task: TaskName
    classes: tuple[str, ...]
    y: NDArray[Any]
    negative_class: str | None = None
    marker: str = ""
    marker_count: int = 0

    @property
    def label_mask(self) -> NDArray[np.bool_]:
        return get_task_class(self.task).get_labelled_mask(self.y)

    @property
    def missing_value(self) -> float:
        return -1 if self.y.ndim == 1 else np.nan

    def describe(self, columns: Sequence[str]) -> str:
        """Return a note on how the label `columns` were read."""
        label = get_task_class(self.task).describe_label(self.classes, self.negative_class)
        unlabelled = f" {self.marker_count:,} cells such as {self.marker!r} count as unlabelled."
        return f"The label ({', '.join(columns)}) is read as {label}.{unlabelled * bool(self.marker_count)}"


def read_labels(
    columns: Sequence[Column], task_option: TaskOption, positive: str | None, blank_is_negative: bool = False
) -> Labels:
    """Parse the label `columns`, and infer the task unless `task_option` names one.

    Args:
        positive: `dataset.positive`, a value or a comparison that makes the label binary.
        blank_is_negative: Read a blank as the negative class, rather than as unlabelled.
    """
    if task_option in ("multiclass", "regression") and (positive is not None or blank_is_negative):
        key = "blank_label" if positive is None else "positive"
        raise InputError(f"dataset.{key} makes the label binary, and dataset.task is {task_option}.")
    if len(columns) > 1:
        return _read_columns(columns, task_option, positive, blank_is_negative)
    (column,) = columns
    labels = _read_column(column, task_option, positive, blank_is_negative)
    marked_rows = np.flatnonzero(~labels.label_mask & ~column.is_blank)
    marker = "".join(column.table.fetch_cells(column.name, marked_rows[:1]))
    return labels._replace(marker=marker[:40], marker_count=len(marked_rows))


def _read_columns(
    columns: Sequence[Column], task_option: TaskOption, positive: str | None, blank_is_negative: bool
) -> Labels:
    if task_option in ("binary", "multiclass"):
        raise InputError(f"dataset.task={task_option} takes one label column, not {len(columns)}.")
    column_option: TaskOption = "binary" if task_option == "multilabel" else task_option
    column_labels = [_read_column(column, column_option, positive, blank_is_negative) for column in columns]
    if {labels.task for labels in column_labels} != {"binary"}:
        column_labels = [_read_column(column, "regression", None, False) for column in columns]
    task: TaskName = "multilabel" if column_labels[0].task == "binary" else "regression"
    names = (
        column.name
        if task == "regression"
        or (
            normalize_name(labels.classes[0]) in TRUE and normalize_name(labels.negative_class or "") in FALSE
        )
        else f"{column.name}={labels.classes[0]}"
        for column, labels in zip(columns, column_labels, strict=True)
    )
    return Labels(task, tuple(names), np.hstack([labels.y for labels in column_labels]))


def _read_column(
    column: Column, task_option: TaskOption, positive: str | None, blank_is_negative: bool
) -> Labels:
    if not blank_is_negative:
        return _read_filled_cells(column, task_option, positive)
    if positive is None and task_option != "multilabel":
        values = [text for text in _read_classes(column, "binary", None)[0] if text]
        positive = values[0] if len(values) == 1 else None
    labels = _read_filled_cells(column, task_option, positive)
    if labels.task not in ("binary", "multilabel"):
        raise InputError(f"dataset.blank_label=negative is for a binary label, and {column.name} is not one.")
    labels.y[column.is_blank] = 0
    return labels


def _read_filled_cells(column: Column, task_option: TaskOption, positive: str | None) -> Labels:
    kind = column.infer_kind(np.ones(len(column.table), bool))
    if kind == "empty":
        raise InputError(f"The label column {column.name} of {column.table.file} is empty.")
    if task_option not in ("multiclass", "multilabel"):
        if intervals := read_intervals(column, positive):
            validate_qualifier_columns(column)
            is_positive, is_decided = compare_intervals(intervals, positive)
            return _encode_binary(is_positive, is_decided, str(positive), f"not {positive}")
        if task_option == "regression" or kind in ("number", "boolean"):
            values = column.parse("boolean" if kind == "boolean" else "number", _INVALID_CELL_HINT)
            labels = _encode_numbers(column, values, task_option, positive)
            if labels.task == "regression" or positive is not None:
                validate_qualifier_columns(column)
            return labels
    texts, codes = _read_classes(column, task_option, positive)
    if positive is not None:
        return _encode_matches(column, texts, codes, positive)
    if task_option == "multilabel" or (task_option == "auto" and _has_lists(column, texts, codes)):
        return _encode_lists(column, texts, codes)
    return _encode_classes(column, texts, codes, task_option)


def _read_classes(
    column: Column, task_option: TaskOption, positive: str | None
) -> tuple[list[str], NDArray[np.int64]]:
    """Return the distinct values, with an empty string for each missing one, and each row's index or -1."""
    texts, codes = column.factorize()
    markers = {text for text in texts if text.lower() in column.na_markers and text != positive}
    names = [text for text in texts if text and text not in markers]
    ambiguous = {text for text in markers if column.na_values is None and text.lower() in AMBIGUOUS_MARKERS}
    if ambiguous and task_option != "binary" and column.infer_kind(codes >= 0) != "number":
        are_region_codes = len(names) > 2 and all(
            re.fullmatch("[A-Z]{2}", name) for name in [*names, *ambiguous]
        )
        if len(names) > 1 and task_option != "multiclass" and not are_region_codes:
            is_ambiguous = np.array([text in ambiguous for text in texts])[codes]
            listed = ",".join(sorted(markers))
            problem = (
                f"may be a class or a missing label. Set dataset.na_values={listed} if it is missing, "
                "or dataset.na_values=[] if it is a class."
            )
            column.raise_cell_error(is_ambiguous, problem)
        markers -= ambiguous
    elif len(names) == 1 and positive is None:
        markers -= ambiguous
    texts = ["" if text in markers else text for text in texts]
    return texts, np.where(np.array([not text for text in texts])[codes], -1, codes)


def _has_lists(column: Column, texts: list[str], codes: NDArray[np.int64]) -> bool:
    """Return whether cells are lists, whose items recur in other values unlike those of "Food; drink"."""
    is_list = np.array([";" in text or "|" in text for text in texts])
    if not is_list.any():
        return False
    items = [{normalize_name(item) for item in _split_list(text) if item} for text in texts]
    counts = Counter(item for listed in items for item in listed)
    is_recurring = [counts[item] > 1 for index in np.flatnonzero(is_list) for item in items[index]]
    if 0 < 2 * sum(is_recurring) <= len(is_recurring):
        problem = "may be one class or a list. Set dataset.task=multiclass or dataset.task=multilabel."
        column.raise_cell_error(is_list[codes] & (codes >= 0), problem)
    return any(is_recurring)


def _split_list(text: str) -> list[str]:
    return [item.strip(" '\"") for item in re.split("[;|,]", text.strip("[]"))]


def _is_positive_name(name: str, other: str) -> bool:
    return normalize_name(name) in POSITIVE_NAMES or bool(
        re.fullmatch(f"no[nt]?[-_ ]?{re.escape(normalize_name(name))}", normalize_name(other))
    )


def _encode_numbers(
    column: Column, values: NDArray[np.float64], task_option: TaskOption, positive: str | None
) -> Labels:
    label_mask = ~np.isnan(values)
    if positive is not None:
        sign, operand = split_comparison(positive)
        token = operand.lower()
        try:
            bound = float(token in TRUE) if token in (*TRUE, *FALSE) else float(operand)
        except ValueError:
            raise InputError(
                f"dataset.positive={positive} is no number, and {column.name} holds numbers."
            ) from None
        return _encode_binary(COMPARISONS[sign](values, bound), label_mask, positive, f"not {positive}")
    distinct = np.unique(values[label_mask])
    is_consecutive = distinct[0] in (0, 1) and np.array_equal(
        distinct, distinct[0] + np.arange(len(distinct))
    )
    if task_option == "regression" or (
        task_option == "auto"
        and len(distinct) > 2
        and not (is_consecutive and len(distinct) <= MAX_NUMBERED_CLASSES)
    ):
        if (is_too_large := np.abs(values) > 1e18).any():
            column.raise_cell_error(is_too_large, "is too large for a label.")
        if 0 < values[label_mask].std() < MIN_RELATIVE_SPREAD * abs(values[label_mask].mean()):
            raise InputError(
                f"The label {column.name} varies only in its last digits. Subtract a constant from it."
            )
        return Labels("regression", (column.name,), values[:, None].astype(np.float32))
    # A class's name is the spelling in its first row.
    codes = np.where(label_mask, distinct.searchsorted(values), -1)
    first_rows = np.flatnonzero(label_mask)[np.unique(codes[label_mask], return_index=True)[1]][
        : MAX_CLASSES + 1
    ]
    texts = column.table.fetch_cells(column.name, first_rows)
    if len(distinct) == 2 and distinct[1] == 1 and distinct[0] in (0, -1):
        return _encode_binary(values == 1, label_mask, texts[1], texts[0])
    return _encode_classes(column, texts, codes.clip(max=MAX_CLASSES), task_option)


def _encode_classes(
    column: Column, texts: list[str], codes: NDArray[np.int64], task_option: TaskOption
) -> Labels:
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    # As text, 10 would come before 9, so digits are compared as numbers.
    used_codes = sorted(
        np.flatnonzero(counts),
        key=lambda code: re.sub(r"\d+", lambda d: d[0].zfill(20), normalize_name(texts[code])),
    )
    names = [texts[code] for code in used_codes]
    subject = f"The label column {column.name} of {column.table.file}"
    if len(used_codes) < 2:
        raise InputError(
            f"{subject} has only the value {''.join(names)!r}. A blank is unlabelled. "
            "If it means no, set dataset.blank_label=negative."
        )
    if len(used_codes) > MAX_CLASSES:
        raise InputError(f"{subject} has more than {MAX_CLASSES:,} classes, which is the limit.")
    if len(used_codes) == 2 and task_option != "multiclass":
        rarer_code, other = sorted(used_codes, key=lambda code: (counts[code], -used_codes.index(code)))
        if _is_positive_name(texts[other], texts[rarer_code]) and not _is_positive_name(
            texts[rarer_code], texts[other]
        ):
            return _encode_binary(codes == other, codes >= 0, texts[other], texts[rarer_code])
        return _encode_binary(codes == rarer_code, codes >= 0, texts[rarer_code], texts[other])
    if task_option == "binary":
        raise InputError(f"{subject} has {len(used_codes)} values. Set dataset.positive to the positive one.")
    if task_option == "auto" and 2 * (counts == 1).sum() > counts.sum():
        raise InputError(
            f"{subject} has {len(used_codes):,} different values in {counts.sum():,} rows, such as "
            f"{names[0][:40]!r}, so it holds names and not classes. "
            "Choose the label with dataset.label or dataset.edge_label."
        )
    class_indices = np.full(len(texts) + 1, -1)
    class_indices[used_codes] = np.arange(len(used_codes))
    return Labels("multiclass", tuple(names), class_indices[codes])


def _encode_lists(column: Column, texts: list[str], codes: NDArray[np.int64]) -> Labels:
    items = list(map(_split_list, texts))
    names = dict(
        sorted(
            {normalize_name(item): item for row_items in items[::-1] for item in row_items if item}.items()
        )
    )
    if len(names) > MAX_CLASSES:
        raise InputError(f"The label column {column.name} lists more than {MAX_CLASSES:,} labels, the limit.")
    index_by_name = {name: index for index, name in enumerate(names)}
    multi_hot = np.zeros((len(texts) + 1, len(names)), np.float32)
    for row, row_items in enumerate(items):
        multi_hot[row, [index_by_name[normalize_name(item)] for item in row_items if item]] = 1
    multi_hot[-1] = np.nan
    return Labels("multilabel", tuple(names.values()), multi_hot[codes])


def _encode_matches(column: Column, texts: list[str], codes: NDArray[np.int64], positive: str) -> Labels:
    normalized_texts = [normalize_name(text) for text in texts]
    # A value may look like a comparison, as in >50K.
    sign, value = (
        ("=", positive) if normalize_name(positive) in normalized_texts else split_comparison(positive)
    )
    if sign not in ("=", "==", "!="):
        raise InputError(f"dataset.positive={positive} compares numbers, and {column.name} holds text.")
    if normalize_name(value) not in normalized_texts:
        raise InputError(
            f"dataset.positive: no row has {column.name}={value}. {suggest_names(value, texts[:30])}"
        )
    matches = COMPARISONS[sign](codes, normalized_texts.index(normalize_name(value)))
    others = [text for text in texts if text and normalize_name(text) != normalize_name(value)]
    name = texts[normalized_texts.index(normalize_name(value))]
    names = name, others[0] if len(others) == 1 else f"not {name}"
    return _encode_binary(matches, codes >= 0, *(names[::-1] if sign == "!=" else names))


def _encode_binary(
    is_positive: NDArray[np.bool_], label_mask: NDArray[np.bool_], positive: str, negative_class: str
) -> Labels:
    return Labels(
        "binary",
        (positive,),
        np.where(label_mask, is_positive, np.nan)[:, None].astype(np.float32),
        negative_class,
    )
