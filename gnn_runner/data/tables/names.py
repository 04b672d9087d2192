"""Compares names and values, and finds the columns that an option names."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from gnn_runner.errors import InputError, suggest_names

# The command line splits names too, and should not wait for DuckDB.
if TYPE_CHECKING:
    from gnn_runner.data.tables.source import SourceTable

Names = str | list[str]
DEFAULT_NA_VALUES = (
    *("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "(null)", "none", "-", "?", "\\n"),
    *("unknown", "unlabelled", "unlabeled"),
)
# In a copy or a conversion of a file, this column has each row's number in the original.
ROW_NUMBER = "__row__"
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|index)|unnamed: \d+|__index_level_\d+__)$|[a-z](Id|ID)$")
# A saved data frame's index, which starts from 0 again in the next file.
INDEX_NAME = re.compile(r"(?i)(index|unnamed: \d+|__index_level_\d+__)")
TYPE_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_ZERO_WIDTH_CHARACTERS = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def normalize_name(text: str) -> str:
    """Normalize the letter case, whitespace and Unicode form of a name or a category."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalize_entity(text: str) -> str:
    """Return the form in which the values of an entity column are compared."""
    return normalize_name(_ZERO_WIDTH_CHARACTERS.sub("", text))


def normalize_header_name(name: str) -> str:
    """Return `name` without letter case, spaces, underscores and hyphens."""
    return re.sub("[ _-]", "", normalize_name(name))


def resolve_column_names(text: Names, tables: Sequence["SourceTable"], key: str) -> list[str]:
    """Return the columns in `a,b` or `[a,b]`. A comma or a bracket may be part of a column's name."""
    return _match_names(
        text, lambda name: next(filter(None, (t.find_column(name) for t in tables)), None), tables, key
    )


def resolve_table_columns(text: Names, tables: Mapping[str, "SourceTable"], key: str) -> dict[str, list[str]]:
    """Return the columns in `text` by table name. `login.amount` is only that of the table "edges.login"."""
    names = _match_names(
        text, lambda name: name if _find_columns(name, tables) else None, [*tables.values()], key
    )
    matches = [_find_columns(name, tables) for name in names]
    return {name: list(dict.fromkeys(match[name] for match in matches if name in match)) for name in tables}


def resolve_entity_columns(text: Names, tables: Mapping[str, "SourceTable"]) -> dict[str, dict[str, str]]:
    """Return, by table name, the type of each `COLUMN:TYPE` in `text`, and "" for each plain `COLUMN`."""

    def parse_entry(entry: str) -> tuple[dict[str, str], str]:
        name, _, node_type = entry.rpartition(":")
        if (columns := _find_columns(entry, tables)) or not TYPE_NAME.fullmatch(node_type.strip()):
            return columns, ""
        return _find_columns(name, tables), node_type.strip()

    key, types = "dataset.entity_columns", {name: dict[str, str]() for name in tables}
    entries = _match_names(
        text, lambda entry: entry if parse_entry(entry)[0] else None, [*tables.values()], key
    )
    for columns, node_type in map(parse_entry, entries):
        for name, column in columns.items():
            if types[name].setdefault(column, node_type) != node_type:
                raise InputError(f"{key} gives the column {column} two types.")
    return types


def _find_columns(name: str, tables: Mapping[str, "SourceTable"]) -> dict[str, str]:
    """Return the spelling of the column `name` or `TABLE.name` in each of `tables` that has it."""
    prefix, _, suffix = name.partition(".")
    return {
        table_name: column
        for table_name, table in tables.items()
        if (
            column := table.find_column(name)
            or (table.find_column(suffix) if table_name.lower().endswith(f".{prefix.lower()}") else None)
        )
    }


def _match_names(
    text: Names, lookup: Callable[[str], str | None], tables: Sequence["SourceTable"], key: str
) -> list[str]:
    """Split `text` into the longest names for which `lookup` has a result, and return those results."""
    names = [name for table in tables for name in table.names]

    def find_column(name: str) -> str | None:
        return lookup(name) or lookup(name.strip().strip("'\""))

    def match_tokens(tokens: Sequence[str]) -> list[str] | str:
        """Return the columns, or the first token that begins no column name."""
        columns = []
        while tokens:
            joined = [find_column(",".join(tokens[:end])) for end in range(1, min(len(tokens), 10) + 1)]
            end = max((token_count for token_count, name in enumerate(joined, 1) if name), default=0)
            if not end:
                return tokens[0].strip()
            columns.append(str(joined[end - 1]))
            tokens = tokens[end:]
        return columns

    if isinstance(text, list):
        result = (
            match_tokens(text)
            if all(map(find_column, text))
            else next(name for name in text if not find_column(name))
        )
    elif (
        isinstance(result := match_tokens(text.split(",")), str)
        and text.startswith("[")
        and text.endswith("]")
    ):
        result = match_tokens(text[1:-1].split(",")) if text[1:-1].strip() else []
    if isinstance(result, str):
        files = " or ".join(table.file for table in tables)
        raise InputError(
            f"{key}: there is no column {result!r} in {files}. {suggest_names(result, names[:50])}"
        )
    return list(dict.fromkeys(result))


def parse_name_list(text: Names | None) -> list[str]:
    """Split `a,b` or `[a,b]` at every comma, for use before any column is known."""
    tokens = text.removeprefix("[").removesuffix("]").split(",") if isinstance(text, str) else text or []
    return [token.strip() for token in tokens]


def find_default_column(table: "SourceTable", names: Sequence[str]) -> str | None:
    """Return the first of `names` that `table` has, spelled with any delimiter between words."""
    spellings = (name.replace("_", delimiter) for name in names for delimiter in ("_", " ", "", "-"))
    return next(filter(None, map(table.find_column, spellings)), None)
