"""Opens the new files of a prediction, and combines them with the run's stored tables."""

from typing import Any

import numpy as np

from gnn_runner.data.tables.ids import drop_missing_endpoints
from gnn_runner.data.tables.names import parse_name_list
from gnn_runner.data.tables.preprocessor import Preprocessor
from gnn_runner.data.tables.schema import ParseOptions, Schema, get_table_kind
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count
from gnn_runner.inference.combined_table import STORED_FILE_INDEX, CombinedTable
from gnn_runner.inference.daily_files import open_daily_files, shorten_paths
from gnn_runner.inference.drift import detect_drift
from gnn_runner.inference.history import plan_appended_history, plan_stored_history
from gnn_runner.inference.inputs import InputOptions
from gnn_runner.inference.saved_runs import SavedRun
from gnn_runner.inference.stored_tables import find_stored_table, require_stored_table

# The files of one table that have rows, by index in `TableCombiner.file_names`.
type Files = dict[int, SourceTable]


def get_columns_key(table_name: str) -> str:
    """Return the option under `dataset.` that names the columns of a file without a header."""
    return f"{table_name}.columns" if "." in table_name else f"{table_name.removesuffix('s')}_columns"


class TableCombiner:
    """Reads each table from `options.dataset`, from the stored copy, or from both as `options.history` says.

    Attributes:
        schema: `saved_schema` with the column names and parse options of the new files.
        stored: The stored copy of each table by name, or None if it was deleted.
        file_names: The names of the new files of each table that has new rows, from the earliest to the
            latest. A file without rows is included.
        tables: The result, by table name.
        is_appended: Whether `history` is `append`, or the dates of the new edges imply that.
    """

    def __init__(self, run: SavedRun, options: InputOptions, connection: Any) -> None:
        self._run, self._options, self._connection = run, options, connection
        self.notes: list[str] = []
        self.saved_schema = Schema.model_validate(run.metadata["preprocessing"]["table"])
        self.schema, self.is_appended = self._override_schema(), options.history == "append"
        self.stored = {name: find_stored_table(run, name, connection) for name in self.schema.layout.tables}
        opened = {name: self._open_files(name) for name in self.stored if name in options.dataset}
        files = self._select_files_with_rows(opened)
        self.file_names = {name: shorten_paths(opened[name]) for name in files}
        self._sources = {
            name: files[name][max(files[name])] if name in files else self._require_stored(name)
            for name in self.stored
        }
        self._drop_missing_endpoints(files)
        self.tables = {
            name: self._combine_files(name, files[name]) if name in files else self._parse_stored(name)
            for name in self.stored
        }
        self.is_appended |= options.history is None and self._continues_stored_edges()
        # Edges go first, because the node history depends on all edges that the model will see.
        for name in reversed(files):
            self._append_stored_rows(name)
        self._add_cuts()

    def find_new_rows(self, name: str) -> np.ndarray:
        """Return the mask of the rows of the table `name` that no stored table, or no earlier file, has."""
        file_count = len(self.file_names.get(name, [""]))
        return self.tables[name].find_new_rows(file_count - 1 if self._options.latest_only else 0)

    def _override_schema(self) -> Schema:
        saved, overrides = self.saved_schema, self._options.dataset
        options = {key: overrides[key] for key in overrides.keys() & ParseOptions.model_fields}
        names = {key: overrides[key] for key in overrides.keys() & {"id", "source", "target"}}
        if unused_key := next((key for key in names if not getattr(saved.layout, key)), None):
            raise InputError(
                f"The model was trained without such a column, so dataset.{unused_key} has no effect."
            )
        reading = ParseOptions(**saved.reading.model_dump() | options)
        return saved.model_copy(update={"layout": saved.layout.model_copy(update=names), "reading": reading})

    def _require_stored(self, name: str) -> SourceTable:
        if self._options.dataset and self._options.history != "append":
            kind, _, suffix = name.partition(".")
            self.notes.append(f"The {suffix or kind.removesuffix('s')} table is the one trained on.")
        return require_stored_table(self._run, name, self.stored[name])

    def _open_files(self, name: str) -> dict[str, SourceTable | None]:
        """Open the option's value as one table, or with `history=append` each of its files as one."""
        overrides, layout, key = self._options.dataset, self.schema.layout, f"dataset.{name}"
        header = parse_name_list(overrides.get(get_columns_key(name), layout.tables[name].columns))
        options = self.schema.reading.get_text_options(self.schema.get_used_columns()[name], header)
        if self._options.history == "append":
            return open_daily_files(self._connection, key, overrides[name], options, layout.labels)
        return {overrides[name]: SourceTable(self._connection, key, overrides[name], options, layout.labels)}

    def _select_files_with_rows(self, opened: dict[str, dict[str, SourceTable | None]]) -> dict[str, Files]:
        """Return the tables that have rows, or raise an `InputError` if no file has a row to list."""
        start_index = -1 if self._options.latest_only else 0
        listed = [item for tables in opened.values() for item in list(tables.items())[start_index:]]
        notes = [f"{path} has no rows." for path, table in listed if table is None]
        if listed and len(notes) == len(listed):
            raise InputError(notes[-1])
        self.notes += notes
        return {
            name: {index: table for index, table in enumerate(tables.values()) if table}
            for name, tables in opened.items()
            if any(tables.values())
        }

    def _drop_missing_endpoints(self, files: dict[str, Files]) -> None:
        saved, schema = self.saved_schema, self.schema
        if saved.reading.missing_ids == "skip":
            stored = {name: table for name, table in self.stored.items() if table}
            drop_missing_endpoints(stored, saved.layout, saved.reading)
        nodes = {name: table for name, table in self._sources.items() if get_table_kind(name) == "nodes"}
        row_count = sum(
            drop_missing_endpoints(nodes | {name: table}, schema.layout, schema.reading)
            for name, tables in files.items()
            for table in tables.values()
            if name not in nodes
        )
        if row_count:
            self.notes.append(f"Skipped {format_count(row_count, 'row')} with a missing source or target.")

    def _parse_stored(self, name: str) -> CombinedTable:
        table = require_stored_table(self._run, name, self.stored[name])
        parsed = Preprocessor(self.saved_schema).parse(name, table)
        return CombinedTable.from_file(name, self.saved_schema, parsed, STORED_FILE_INDEX)

    def _parse_file(self, name: str, table: SourceTable, file_index: int) -> CombinedTable:
        options, schema = self._options, self.schema
        has_same_format = table.separator == schema.separators[name]
        reuse_styles = has_same_format and not options.dataset.keys() & {"decimal", "day_first"}
        parsed = Preprocessor(schema).parse(name, table, reuse_styles)
        for feature in schema.get_features(name):
            notes = detect_drift(table, feature, parsed.values[feature.name], options.check_ranges)
            self.notes += notes if table is self._sources[name] else []
        combined = CombinedTable.from_file(name, schema, parsed, file_index)
        if options.history == "append":
            _reject_label_only_rows(combined)
        return combined

    def _combine_files(self, name: str, files: Files) -> CombinedTable:
        parts = [self._parse_file(name, table, index) for index, table in files.items()]
        if self._options.latest_only and len(file_names := self.file_names[name]) > 1:
            self.notes.append(f"The last file by name is {file_names[-1]}.")
            end_times = {
                file_names[index]: _find_end_time(part) for index, part in zip(files, parts, strict=True)
            }
            latest_name = max(end_times, key=end_times.__getitem__)
            if end_times.get(file_names[-1], np.inf) < end_times[latest_name]:
                self.notes[-1] += (
                    f" {latest_name} has later times, but latest_only=true does not list its rows. "
                    "Use names that sort by date, such as 2024-03-01.csv."
                )
        return _merge_files(parts)

    def _continues_stored_edges(self) -> bool:
        """Return whether the model scores dated edges, and no new edge precedes the last stored one."""
        last_time, names = self.saved_schema.last_time, self._get_new_edge_tables()
        if self.schema.layout.labelled != "edges" or last_time is None or not names:
            return False
        times = [self.tables[name].parsed.times for name in names if self.stored[name]]
        return len(times) == len(names) and all(t is not None and t.min() >= last_time for t in times)

    def _get_new_edge_tables(self) -> list[str]:
        return [name for name in self.file_names if get_table_kind(name) == "edges"]

    def _append_stored_rows(self, name: str) -> None:
        history, new = self._options.history, self.tables[name]
        if self.stored[name] is None:
            if history == "append":
                raise InputError(
                    f"history=append needs the training tables, and {self._run.directory.tables} lacks them."
                )
            return
        if self.is_appended and get_table_kind(name) == "edges":
            history = "append"
        stored, row_count = self._parse_stored(name), len(new.table)
        plan = plan_stored_history(new.create_keys(), stored.create_keys(), history, self._sources)
        self.tables[name] = new.merge_earlier(stored, plan)
        if appended_count := len(new.table) - row_count:
            kind, _, suffix = name.partition(".")
            rows = format_count(appended_count, "row")
            self.notes.append(f"The history has {rows} of the training {f'{suffix} {kind}'.strip()}.")

    def _add_cuts(self) -> None:
        """With labels on dated edges, start a period at each new file, so that it sees all earlier rows."""
        last_time, name = self.saved_schema.last_time, self.schema.layout.labelled_table
        edges = self.tables[name]
        if not self.is_appended or get_table_kind(name) != "edges" or last_time is None:
            return
        times, is_new = edges.parsed.times, edges.stored_indices < 0
        assert times is not None
        # A new row dated like the last stored rows arrived after them, so it begins the new period too.
        times[is_new & (times == last_time)] = np.nextafter(last_time, np.inf)
        is_later = self.find_new_rows(name) & (times > last_time)
        file_indices = edges.first_file_indices[is_later]
        cuts = {float(times[is_later][file_indices == index].min()) for index in np.unique(file_indices)}
        self.schema = self.schema.model_copy(update={"cuts": [*self.schema.cuts, *sorted(cuts)]})


def _merge_files(parts: list[CombinedTable]) -> CombinedTable:
    """Combine `parts`, the earliest first. Merging halves copies each row only log2(len(parts)) times."""
    if len(parts) == 1:
        return parts[0]
    earlier, later = _merge_files(parts[: len(parts) // 2]), _merge_files(parts[len(parts) // 2 :])
    return later.merge_earlier(earlier, plan_appended_history(later.create_keys(), earlier.create_keys()))


def _find_end_time(table: CombinedTable) -> float:
    """Return the latest time in `table`, or negative infinity if it has none."""
    times = table.parsed.times
    return -np.inf if times is None else float(times[np.isfinite(times)].max(initial=-np.inf))


def _reject_label_only_rows(new: CombinedTable) -> None:
    """A row with only an id and a label would replace the inputs of the earlier row with blanks."""
    table, id_column = new.table, new.create_keys().id_column
    names = new.schema.get_used_columns()[new.name][1:]
    if not (id_column and names and new.label_cells and new.schema.label_features):
        return
    cells = ", ".join(table.get_column_sql(table.require_column(name, table.key)) for name in names)
    has_label = np.any([texts != "" for texts in new.label_cells.values()], 0)
    if (is_invalid := has_label & table.fetch_values(f"coalesce({cells}) IS NULL")).any():
        problem = (
            "has a label and no other cell. Repeat the whole row, or put confirmed labels in labels=FILE."
        )
        table.raise_cell_error(table.require_column(id_column, table.key), is_invalid, problem)
