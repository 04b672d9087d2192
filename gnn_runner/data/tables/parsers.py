"""Parses a column of text as numbers, booleans, dates or categories, or reports the invalid cell."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.factorization import factorize_columns
from gnn_runner.data.tables.names import DEFAULT_NA_VALUES, normalize_name
from gnn_runner.data.tables.source import SourceTable

Kind = Literal["number", "boolean", "date", "text", "empty"]
Mask = NDArray[np.bool_]
# NaN is a missing value.
Numbers = NDArray[np.float64]

TRUE, FALSE = ("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0")
SAMPLE_SIZE = 2000

_DIGIT_SPACE = "[ \u00a0\u202f'\u2019]"
# A currency sign, a percent sign, a currency code as a prefix, or a short unit suffix.
_UNIT = "(?:[A-Z]{0,2}[$¢-¥\u20a0-\u20bf]|%|^[A-Z]{3} | [A-Za-złčµ°/²³]{1,4}$)"
_NUMBER_PATTERN = re.compile(rf"[-+\u2212( ]*\.?\d([\d.,]|{_DIGIT_SPACE})*([eE][-+]?\d+)?[) -]*")
# With more distinct numbers than this, up to two non-numeric values are markers and not categories.
MIN_DISTINCT_NUMBERS = 10
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_PATTERN = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d){{1,2}}|\d\d?[-. ]+{_MONTH}[-,. ]+\d{{2,4}}"
    rf"|{_MONTH}\.? \d\d?,? \d{{4}})([t, ].*)?"
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
# %y goes first, because %Y would take 55 for the year 55.
_NAMED_MONTH_FORMATS = [
    f"{day} {year}" for day in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%y", "%Y")
]
# A two-digit year this near may be a due date. One further off may as well be a birth date.
MAX_YEARS_AHEAD = 10


@dataclass(frozen=True)
class ColumnFormats:
    """The formats detected so far in one table, by normalized column name. `Column.parse` adds to them.

    Attributes:
        styles: The decimal mark, "point" or "comma", or the first field of a date, "day" or "month".
        units: The unit of a numeric column that has one.
    """

    styles: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Column:
    """Parses one column of `table`. Create it with `TableParser.get_column`.

    Attributes:
        decimal, day_first: Decide the format if the cells are ambiguous.
        na_values: The user's missing-value markers in lower case, or None for `DEFAULT_NA_VALUES`.
    """

    table: SourceTable
    name: str
    decimal: Literal["point", "comma"] | None = None
    day_first: bool | None = None
    na_values: Sequence[str] | None = None
    formats: ColumnFormats = field(default_factory=ColumnFormats)

    @property
    def na_markers(self) -> Sequence[str]:
        return DEFAULT_NA_VALUES if self.na_values is None else self.na_values

    def infer_kind(self, row_mask: Mask) -> Kind:
        """Return the type of most cells in `row_mask`. `parse` then rejects the cells of another type."""
        is_present = row_mask & self.is_present
        if not is_present.any():
            return "empty"
        if len(self.table) < 20 * SAMPLE_SIZE and np.isfinite(self._plain_numbers[is_present]).all():
            # On a wide table, this is much faster than fetching cells.
            return "number"
        row_indices = np.flatnonzero(is_present)
        cells = self.table.fetch_cells(self.name, row_indices[:: 1 + len(row_indices) // SAMPLE_SIZE])
        tokens = set(map(str.lower, cells))
        # F, T and N are three categories, and not two spellings of no.
        if (
            tokens <= {*TRUE, *FALSE}
            and not tokens <= {"0", "1"}
            and not (tokens & {"t", "f"} and tokens & {"y", "n"})
        ):
            return "boolean"
        if 2 * sum(bool(_DATE_PATTERN.fullmatch(cell.lower())) for cell in cells) > len(cells):
            return "date"
        numbers = [cell for cell in cells if _NUMBER_PATTERN.fullmatch(re.sub(_UNIT, "", cell, count=1))]
        has_only_markers = len(set(numbers)) > MIN_DISTINCT_NUMBERS and len(set(cells) - set(numbers)) <= 2
        return "number" if has_only_markers or 2 * len(numbers) >= len(cells) else "text"

    def parse(self, kind: Kind, hint: str = "") -> Numbers:
        """Parse the cells as `kind`, with NaN if missing. Dates become Unix timestamps, by default in UTC."""
        is_present = self.is_present
        parse_values = {"boolean": self._parse_booleans, "date": self._parse_dates}.get(
            kind, self._parse_numbers
        )
        values = parse_values(is_present)
        if (is_invalid := is_present & ~np.isfinite(values)).any():
            noun = {"boolean": "yes or no", "date": "a date"}.get(kind, "a number")
            self.raise_cell_error(is_invalid, f"is not {noun}, as the column should be. {hint}".strip())
        return np.where(is_present, values, np.nan)

    def raise_cell_error(self, is_invalid: Mask, problem: str) -> NoReturn:
        """Raise an `InputError` that names the first row in `is_invalid`, its cell, and `problem`."""
        self.table.raise_cell_error(self.name, is_invalid, problem)

    def factorize(self) -> tuple[list[str], NDArray[np.int64]]:
        """Return the distinct values, ignoring letter case and including the blank, and each row's code."""
        spellings, (codes,) = factorize_columns([(self.table, f"coalesce({self._cell_sql}, '')")])
        code_by_name: dict[str, int] = {}
        merged = np.array(
            [code_by_name.setdefault(normalize_name(text), len(code_by_name)) for text in spellings]
        )
        return spellings[np.unique(merged, return_index=True)[1]].tolist(), merged[codes]

    def compute_distinct_fraction(self, row_mask: Mask) -> float:
        """Return the fraction of distinct values among the present cells in `row_mask`."""
        hashes = self.table.fetch_values(f"coalesce(hash(lower({self._cell_sql})), 0)")[
            row_mask & self.is_present
        ]
        return len(np.unique(hashes)) / max(1, len(hashes))

    @property
    def _cell_sql(self) -> str:
        return self.table.get_column_sql(self.name)

    @cached_property
    def is_present(self) -> Mask:
        return self.table.fetch_values(
            f"coalesce(NOT {format_membership(self._cell_sql, self.na_markers)}, false)"
        )

    @cached_property
    def is_blank(self) -> Mask:
        return self.table.fetch_values(f"{self._cell_sql} IS NULL")

    @cached_property
    def _plain_numbers(self) -> Numbers:
        return self._cast(self._cell_sql)

    def _cast(self, expression: str) -> Numbers:
        return self.table.fetch_values(f"coalesce(try_cast({expression} AS DOUBLE), 'nan'::DOUBLE)")

    def _parse_booleans(self, is_present: Mask) -> Numbers:
        is_true, is_false = (format_membership(self._cell_sql, tokens) for tokens in (TRUE, FALSE))
        return self._cast(f"CASE WHEN {is_true} THEN 1 WHEN {is_false} THEN 0 END")

    def _parse_numbers(self, is_present: Mask) -> Numbers:
        plain = self._plain_numbers
        # One cell such as 1.5 or 1234 shows that a point is a decimal mark here.
        ambiguous_sql = rf"regexp_full_match({self._cell_sql}, '[-+]?\d{{1,3}}|[-+]?[1-9]\d{{0,2}}\.\d{{3}}')"
        if np.isfinite(plain[is_present]).all() and self._known_style != "comma":
            is_plain = (np.abs(plain[is_present]) >= 1000).any() or not self.table.query_aggregate(
                f"bool_or(contains({self._cell_sql}, '.')) AND "
                f"bool_and({ambiguous_sql} OR {format_membership(self._cell_sql, self.na_markers)})"
            )[0]
            if is_plain:
                if (plain[is_present] % 1).any():
                    self.formats.styles[normalize_name(self.name)] = "point"
                return plain
        return self._parse_formatted_numbers(is_present)

    def _parse_formatted_numbers(self, is_present: Mask) -> Numbers:
        """Parse numbers with a decimal comma, thousands separators or a unit, all in one style."""
        space = _escape_sql(_DIGIT_SPACE)
        number_sql = (
            f"replace(regexp_replace({self._cell_sql}, '{space}?{_UNIT}{space}?', ''), '\u2212', '-')"
        )
        # Accounting formats write a negative amount as (5) or 5-.
        number_sql = rf"regexp_replace({number_sql}, '^\((.+)\)$|^(.+)-$', '-\1\2')"
        same_unit = self._match_unit()
        candidates = {}
        for style, mark, group in (("point", ".", ","), ("comma", ",", ".")):
            # India groups by two, after the first three.
            integer_pattern = (
                rf"\d*|[1-9]\d{{0,2}}(([{group}]|{_DIGIT_SPACE})\d{{3}})+"
                rf"|[1-9]\d?([{group}]\d\d)+[{group}]\d{{3}}"
            )
            pattern = _escape_sql(rf"[-+]?({integer_pattern})([{mark}]\d*)?([eE][-+]?\d+)?")
            digits = f"replace(regexp_replace({number_sql}, '[{group}]|{space}', '', 'g'), '{mark}', '.')"
            values = self._cast(f"CASE WHEN regexp_full_match({number_sql}, '{pattern}') THEN {digits} END")
            candidates[style] = np.where(same_unit, values, np.nan)
        point, comma = (np.abs(values[is_present]) for values in candidates.values())
        # Three decimals in every cell are ordinary, except where semicolons hint at a decimal comma.
        default_style: Literal["point"] | None = (
            "point" if (point < comma).all() and self.table.separator != ";" else None
        )
        ambiguity_message = (
            "could have a decimal or a thousands mark. Set dataset.decimal=point or dataset.decimal=comma."
        )
        return self._select_style(candidates, self.decimal or default_style, ambiguity_message)

    def _match_unit(self) -> Mask:
        """Return the mask of cells with the modal unit. A unit other than that of training is an error."""
        unit = f"trim(regexp_extract({self._cell_sql}, '{_UNIT}'))"
        has_digits = rf"regexp_matches({self._cell_sql}, '\d')"
        if trained_unit := self.formats.units.get(normalize_name(self.name)):
            is_other_unit = self.table.fetch_values(
                f"coalesce({has_digits} AND {unit} != '' AND {unit} != ?, false)", trained_unit
            )
            if is_other_unit.any():
                self.raise_cell_error(
                    is_other_unit, f"is not in {trained_unit}, as in training. Convert the column."
                )
            return ~is_other_unit
        (modal_unit,) = self.table.query_aggregate(f"mode({unit}) FILTER ({has_digits})")
        if modal_unit:
            self.formats.units[normalize_name(self.name)] = modal_unit
        return self.table.fetch_values(f"coalesce({unit} = ?, false)", modal_unit or "")

    def _parse_dates(self, is_present: Mask) -> Numbers:
        """Parse dates, with two-digit years in 1969 to 2068. The clock affects errors, and never a value."""
        dates = self._parse_timestamps(is_present)
        horizon = datetime(datetime.now(UTC).year + MAX_YEARS_AHEAD + 1, 1, 1, tzinfo=UTC)
        if (is_far_future := dates >= horizon.timestamp()).any():
            short_year = r"^(\d\d?|\pL+)[-/. ]+\w+[-/,. ]+\d\d(\D|$)"
            is_far_future &= self.table.fetch_values(
                f"coalesce(regexp_matches({self._cell_sql}, ?), false)", short_year
            )
        if is_far_future.any():
            year = datetime.fromtimestamp(dates[is_far_future][0], UTC).year
            problem = f"could be in {year - 100} or {year}. Write years with four digits."
            self.raise_cell_error(is_far_future, problem)
        return dates

    def _parse_timestamps(self, is_present: Mask) -> Numbers:
        def parse_seconds(*days: str) -> Numbers:
            spaced = rf"regexp_replace({self._cell_sql}, '^(\w+)[-/. ]+(\w+)[-/,. ]+(\d+),?', '\1 \2 \3')"
            formats = [day + time for day in days for time in _TIME_FORMATS]
            return self._cast(f"epoch(try_strptime({spaced}, {format_sql_list(formats)}))")

        year_first = self.table.fetch_values(
            rf"coalesce(regexp_matches({self._cell_sql}, '^\d{{4}}[-/.]'), false)"
        )
        timestamps = np.where(
            year_first, self._cast(f"epoch(try_cast({self._cell_sql} AS TIMESTAMPTZ))"), np.nan
        )
        if (is_present & np.isnan(timestamps)).any():
            parsed = np.where(year_first, parse_seconds("%Y %m %d"), parse_seconds(*_NAMED_MONTH_FORMATS))
            timestamps = np.where(np.isnan(timestamps), parsed, timestamps)
        if not (is_unparsed := is_present & np.isnan(timestamps) & ~year_first).any():
            return timestamps
        candidates = {
            style: np.where(is_unparsed, parse_seconds(f"{order} %y", f"{order} %Y"), timestamps)
            for style, order in (("day", "%d %m"), ("month", "%m %d"))
        }
        configured_style = None if self.day_first is None else "day" if self.day_first else "month"
        # 24/01/31 is also a day of 2031. Read that way, a few months of rows spread over three decades.
        if (
            not (configured_style or self._known_style)
            and np.isfinite(by_year := parse_seconds("%y %m %d")[is_unparsed]).all()
        ):
            spans = [
                np.ptp(values[is_unparsed])
                for values in candidates.values()
                if np.isfinite(values[is_unparsed]).all()
            ]
            if np.ptp(by_year) < min(spans, default=np.inf):
                problem = "may begin with its year. Write years with four digits, or set dataset.day_first."
                self.raise_cell_error(is_unparsed, problem)
        ambiguity_message = "could begin with the day or the month. Set dataset.day_first=true or false."
        return self._select_style(candidates, configured_style, ambiguity_message)

    @property
    def _known_style(self) -> str | None:
        return self.formats.styles.get(normalize_name(self.name))

    def _select_style(
        self, candidates: Mapping[str, Numbers], preferred: str | None, ambiguity_message: str
    ) -> Numbers:
        """Return the candidate that parses every cell, or else the one that parses more of them."""
        parsed_counts = {
            style: np.isfinite(values[self.is_present]).sum() for style, values in candidates.items()
        }
        first, second = candidates.values()
        is_different = self.is_present & np.isfinite(first) & np.isfinite(second) & (first != second)
        style = max(parsed_counts, key=parsed_counts.__getitem__)
        if self._known_style in candidates and is_different.any():
            # No later cell may change what the cells that a model was trained on mean.
            return candidates[str(self._known_style)]
        if min(parsed_counts.values()) == self.is_present.sum():
            if not is_different.any():
                return first
            if not preferred:
                self.raise_cell_error(is_different, ambiguity_message)
            style = preferred
        self.formats.styles[normalize_name(self.name)] = style
        return candidates[style]


def _escape_sql(text: str) -> str:
    """Escape `text` for use between single quotes."""
    return text.replace("'", "''")


def format_sql_list(tokens: Sequence[str]) -> str:
    """Return `tokens` as a SQL literal."""
    return "[" + ", ".join(f"'{_escape_sql(token)}'" for token in tokens) + "]::VARCHAR[]"


def format_membership(cell: str, tokens: Sequence[str]) -> str:
    """Return SQL that tests if `cell` is one of the lower-case `tokens`. Unlike IN, it is never a join."""
    max_length = max((len(token.encode()) for token in tokens), default=0)
    contains_sql = f"list_contains({format_sql_list(tokens)}, lower({cell}))"
    return f"CASE WHEN strlen({cell}) > {max_length} THEN false ELSE {contains_sql} END"
