"""The syntax of `key=value` overrides, where it differs from Hydra's."""

import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from gnn_runner.errors import InputError

_FILE_KEYS = "edges nodes path"
_COLUMN_KEYS = "id source target smiles label edge_label time features edge_features exclude categories"
_TYPE_KEYS = "source_type target_type entity_columns"
_TEXT_KEYS = "edge_columns node_columns positive val_from test_from separator na_values encoding"
# Their values are literal strings, because Hydra's grammar rejects many valid paths and column names.
LITERAL_KEYS = (
    "trainer.init_from",
    *(f"dataset.{key}" for key in f"{_FILE_KEYS} {_COLUMN_KEYS} {_TYPE_KEYS} {_TEXT_KEYS}".split()),
)
# The options of a named table, such as `dataset.edges.login.source`, are literal strings too.
TABLE_SECTIONS = ("dataset.nodes.", "dataset.edges.")
# The same, except that `${...}` is an interpolation.
TEMPLATE_KEYS = ("out", "name", "tags")
# These keys need no leading `+`, whether or not the selected config files define them.
OPEN_KEYS = ("name", "tags", "dataset.task")
# Keys with these prefixes need no leading `+`: the selected class, program or dataset defines the valid ones.
OPEN_SECTIONS = ("model.args.", "dataset.args.", "executor.sbatch.", "readout.", "logger.", *TABLE_SECTIONS)
HYDRA_KEY_HINT = (
    "Hydra's own options have no effect, except with -m hydra/launcher=NAME on the command line. "
    "out=DIRECTORY sets the output directory."
)


def parse_override(text: str, parser: OverridesParser) -> Override:
    """Parse the override `text`. Raise `InputError` for invalid syntax or a `hydra` key."""
    key, _, value = text.partition("=")
    if key.startswith(TABLE_SECTIONS) and key.count(".") == 2 and "=" in text:
        # A new file keeps the table's other options.
        key = f"{key}.path"
        text = f"{key}={value}"
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    is_literal = key in LITERAL_KEYS or (key == "dataset.split" and not re.fullmatch(r"[A-Za-z_,]+", value))
    is_literal |= key.startswith(TABLE_SECTIONS)
    is_table_mapping = f"{key}." in TABLE_SECTIONS and re.fullmatch(r"\{.*:.*\}", value)
    if not is_quoted and not is_table_mapping and value != "null" and not value.startswith("choice("):
        if is_literal:
            text = quote_override(key, value)
        # A comma in `name` is parsed as a sweep, which is then rejected.
        elif key in TEMPLATE_KEYS and not (key == "name" and "," in value):
            text = f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    if _is_open_key(key):
        text = f"++{text}"
    try:
        (override,) = parser.parse_overrides([text])
    except HydraException:
        raise InputError(
            f"Cannot parse {strip_override_prefix(text)}. "
            "Quote a value that has special characters: \"key='value'\"."
        ) from None
    if override.is_hydra_override():
        raise InputError(f"{key}: {HYDRA_KEY_HINT}")
    return override


def expand_table_path(key: str, config: DictConfig) -> None:
    """If `key` is an option of a named table that `config` has as a bare path, make that `{path: FILE}`."""
    if not key.startswith(TABLE_SECTIONS):
        return
    section, table_key = (".".join(key.split(".")[:depth]) for depth in (2, 3))
    if isinstance(path := OmegaConf.select(config, section), str):
        raise InputError(
            f"{table_key} cannot be combined with {section}={path}. Write {section}.NAME={path}."
        )
    if isinstance(path := OmegaConf.select(config, table_key), str):
        OmegaConf.update(config, table_key, {"path": path}, merge=False, force_add=True)


def quote_override(key: str, value: str) -> str:
    """Return the override that sets `key` to the literal string `value`."""
    quoted = QuotedString(value.replace("${", "\\${"), Quote.single)
    return f"{key}={quoted.with_quotes()}"


def strip_override_prefix(text: str) -> str:
    """Remove the `++` that `parse_override` adds to an override or key that needs no `+`."""
    stripped = text.removeprefix("++")
    return stripped if _is_open_key(stripped.partition("=")[0]) else text


def _is_open_key(key: str) -> bool:
    return key in OPEN_KEYS or key.startswith(OPEN_SECTIONS)
