"""Converts each supported format other than Parquet to the one CSV dialect that DuckDB then reads."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

from gnn_runner.data.tables.delimited import (
    Dialect,
    TextOptions,
    copy_delimited_text,
    open_source,
    read_text_chunks,
)
from gnn_runner.data.tables.files import WORKBOOK_SUFFIXES, SourceFiles
from gnn_runner.data.tables.names import ROW_NUMBER
from gnn_runner.errors import InputError

UNSUPPORTED_FORMATS = {
    ".graphml": "GraphML",
    ".gexf": "GEXF",
    ".gml": "GML",
    ".xml": "XML",
    ".mtx": "Matrix Market",
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "JSON"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".bz2", ".xz", ".zst"), "an archive"),
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".npy", ".npz", ".mat", ".h5", ".feather"), "a binary format"),
}


def convert_to_csv(files: SourceFiles, options: TextOptions, output: IO[str]) -> Dialect:
    """Write the table in `files` to `output`, choosing the reader by the file name's suffix."""
    if format_name := UNSUPPORTED_FORMATS.get(files.suffix):
        raise InputError(
            f"{files.name} is {format_name}, which is unsupported. "
            "Export the table as CSV, TSV, Parquet or .xlsx."
        )
    if read_rows := _ROW_READERS.get(files.suffix):
        return _write_rows(read_rows(files, options), output)
    return copy_delimited_text(files, options, output)


def _write_rows(rows: Iterable[Sequence[Any]], output: IO[str]) -> Dialect:
    writer, column_count, typed_columns = csv.writer(output, lineterminator="\n"), 0, set()
    for row in rows:
        column_count = max(column_count, len(row))
        typed_columns |= {index for index, cell in enumerate(row) if isinstance(cell, float)}
        writer.writerow(str(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row)
    return Dialect(",", column_count, typed_columns=typed_columns)


def _read_workbook_rows(files: SourceFiles, _: TextOptions) -> Iterator[Sequence[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook

    for path in files.paths:
        try:
            with CalamineWorkbook.from_path(path) as workbook:
                names = [name for name in workbook.sheet_names if files.sheet in (None, name)]
                sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
                sheets = [sheet for sheet in sheets if sheet.height]
                if len(sheets) > 1 or not names:
                    raise InputError(
                        f"{path.name} has the sheets {', '.join(workbook.sheet_names)}. Choose one by "
                        f"appending its name to the path, as in '{path.name}#{workbook.sheet_names[0]}'."
                    )
                yield from sheets[0].to_python(skip_empty_area=False) if sheets else ()
        except CalamineError as error:
            raise InputError(f"{path.name} cannot be read as a workbook: {error}") from None


def _read_smi_rows(files: SourceFiles, options: TextOptions) -> Iterator[Sequence[str]]:
    """A line has a SMILES string and then a name, unless a header names more columns."""
    chunks = (chunk for path in files.paths for chunk in read_text_chunks(path, options.encoding))
    lines = enumerate((line for chunk in chunks for line in chunk.splitlines()), start=1)
    rows = [(row_number, line) for row_number, line in lines if line.strip() and line[0] != "#"]
    header = rows.pop(0)[1] if rows and "smiles" in rows[0][1].lower().split() else "smiles name"
    for row_number, line in [(ROW_NUMBER, header), *rows]:
        yield [
            str(row_number),
            *(line.split("\t") if "\t" in line else line.split(maxsplit=len(header.split()) - 1)),
        ]


def _read_sdf_rows(files: SourceFiles, _: TextOptions) -> Iterator[Sequence[str]]:
    """Each record becomes a row with its SMILES string, its title as `name`, and its properties."""
    from gnn_runner.data.molecules import get_rdkit_version

    get_rdkit_version()
    from rdkit import Chem, rdBase

    records = []
    for path in files.paths:
        with open_source(path, "rb") as file, rdBase.BlockLogs():
            for molecule in Chem.ForwardSDMolSupplier(file):
                if molecule is None:
                    records.append({"smiles": "(invalid record)"})
                    continue
                record = {"smiles": Chem.MolToSmiles(molecule), "name": molecule.GetProp("_Name")}
                for name in molecule.GetPropNames():
                    if name.lower() != "smiles":
                        record["name" if name.lower() == "name" else name] = molecule.GetProp(name)
                records.append(record)
    names = list(dict.fromkeys(name for record in records for name in record))
    yield [ROW_NUMBER, *names]
    for row_number, record in enumerate(records, start=1):
        yield [str(row_number), *(record.get(name, "") for name in names)]


_ROW_READERS: dict[str, Callable[[SourceFiles, TextOptions], Iterable[Sequence[Any]]]] = {
    **dict.fromkeys(WORKBOOK_SUFFIXES, _read_workbook_rows),
    **dict.fromkeys((".sdf", ".sd"), _read_sdf_rows),
    ".smi": _read_smi_rows,
}
