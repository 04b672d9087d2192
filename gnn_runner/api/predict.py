"""Scores data with saved models."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gnn_runner.api.inference_options import InferenceOptions
from gnn_runner.api.options import Overrides, PathLike, UserPath
from gnn_runner.api.process_state import extend_import_path, isolate_call
from gnn_runner.config.schema import translate_validation_errors
from gnn_runner.data.tables.files import match_files
from gnn_runner.data.tables.names import parse_name_list
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count
from gnn_runner.output_files import OutputFile
from gnn_runner.runs.result import RunResult

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from gnn_runner.inference.inputs import Columns
    from gnn_runner.inference.predict_links import LinkQuery

LINK_OPTIONS = ("pairs", "pair_columns", "top_k", "node", "message_edges")


@dataclass(frozen=True)
class Predictions:
    """The output of `predict`.

    Attributes:
        columns: The columns of the output table by name, each an array of shape `[row_count]`.
        notes: Remarks on the input, the threshold and omitted seeds.
        results: The results of the runs whose outputs were averaged.
        embeddings: The last hidden layer, `[row_count, width]`, in the order of `columns`. None unless
            `embeddings` or `return_embeddings` is set. For link prediction, the rows are the nodes.
        embedding_ids: The columns that identify the rows of `embeddings`.
    """

    columns: "Columns"
    notes: list[str]
    results: list[RunResult]
    embeddings: "NDArray[np.float32] | None" = None
    embedding_ids: "Columns | None" = None

    @property
    def row_count(self) -> int:
        return len(next(iter(self.columns.values())))


def predict(
    run: PathLike,
    overrides: Overrides = (),
    *,
    return_embeddings: bool = False,
    verbose: bool = False,
    **options: Any,
) -> Predictions:
    """Score the training data or new files, as `gnn-run predict` does.

    Args:
        run: A run directory, or the directory of one configuration's seeds, whose outputs are averaged.
        overrides: `dataset.` keys that name new files, such as `dataset.edges=today.csv`.
        return_embeddings: Whether to compute `Predictions.embeddings` even without an `embeddings` file.
        verbose: Whether to print log messages.
        **options: `to`, `embeddings`, `overwrite`, `history`, `latest_only`, `labels`, `check_ranges`,
            `device` and `trust_code`. For link prediction also `pairs`, `pair_columns`, `top_k`, `node` and
            `message_edges`, where `pairs` is a file, or ids of shape `[pair_count, 2]`. Only `to` and
            `embeddings` cause files to be written.
    """
    with isolate_call(verbose):
        return PredictRequest(overrides, {"run": run, **options}, return_embeddings).run()


def _normalize_pairs(value: Any) -> Any:
    """Convert a path to a string, and an array or a tensor to lists."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _wrap_single_id(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [value] if isinstance(value, str | int) else value


class PredictOptions(InferenceOptions):
    to: UserPath | None = Field(
        None, description="the .csv, .tsv or .parquet output file (default: scores.csv)"
    )
    embeddings: UserPath | None = Field(
        None, description="also write the last hidden layer to this .csv, .tsv or .parquet file"
    )
    pairs: Annotated[list[tuple[str, str]] | str | None, BeforeValidator(_normalize_pairs)] = Field(
        None, description="link prediction: a table of the node pairs to score"
    )
    pair_columns: list[str] | str | None = Field(None, description="the source and target columns of pairs")
    top_k: int = Field(10, ge=1, description="link prediction: the number of new links to list for each node")
    node: Annotated[list[str], BeforeValidator(_wrap_single_id)] = Field(
        [], description="link prediction: list new links only for this id; repeatable"
    )
    message_edges: Literal["all", "train"] = Field(
        "all", description="link prediction: pass messages on all edges, or train to omit the held-out ones"
    )

    def validate_values(self, overrides: Sequence[str]) -> None:
        super().validate_values(overrides)
        if self.to and self.embeddings and self.to.resolve() == self.embeddings.resolve():
            raise InputError(f"to= and embeddings= name the same file, {self.to}.")
        if self.pairs == "":
            raise InputError("pairs= has no value.")
        if self.pairs is not None and (keys := self.model_fields_set & {"top_k", "node"}):
            raise InputError(f"{min(keys)}= selects new links to list, and has no effect with pairs=.")
        if self.pair_columns is not None:
            if not isinstance(self.pairs, str):
                raise InputError("pair_columns= requires pairs=FILE.")
            names = parse_name_list(self.pair_columns)
            if len(names) < 2 or not all(names) or names[0] == names[1]:
                raise InputError(f"pair_columns={self.pair_columns} must name a source and a target column.")

    def get_link_query(self) -> "LinkQuery":
        """Return the options of link prediction."""
        from gnn_runner.inference.predict_links import LinkQuery

        column_names = parse_name_list(self.pair_columns)
        return LinkQuery(self.pairs, column_names, self.top_k, self.node, self.message_edges == "all")


class PredictRequest:
    """A validated call of `predict`."""

    def __init__(
        self, overrides: Overrides, keywords: Mapping[str, Any], return_embeddings: bool = False
    ) -> None:
        self.options, self._dataset_overrides = PredictOptions.parse_overrides(overrides, keywords)
        self._with_embeddings = return_embeddings or self.options.embeddings is not None

    def run(self, import_context: AbstractContextManager[None] | None = None) -> Predictions:
        """Compute the predictions and write the output files. torch is imported in `import_context`."""
        with import_context or nullcontext():
            from gnn_runner.inference.export import validate_table_path, write_columns
            from gnn_runner.inference.predict import predict_columns
            from gnn_runner.inference.predict_links import predict_links
            from gnn_runner.inference.saved_runs import load_saved_runs

        options = self.options
        paths = {"to": options.to, "embeddings": options.embeddings}
        output_files = {key: OutputFile(key, path, options.overwrite) for key, path in paths.items() if path}
        for output_file in output_files.values():
            validate_table_path(output_file)
        with extend_import_path(None):
            runs, notes = load_saved_runs(options.run, device=options.device, trust_code=options.trust_code)
            options.validate_link_options(runs[0], LINK_OPTIONS)
            input_paths = options.find_input_paths(self._dataset_overrides)
            input_paths += match_files(options.pairs).paths if isinstance(options.pairs, str) else ()
            for output_file in output_files.values():
                output_file.validate(input_paths, runs[0].metadata["files"].values())
            input_options = options.get_input_options(self._dataset_overrides)
            with translate_validation_errors("dataset"):
                columns, embeddings, input_notes = (
                    predict_links(runs, input_options, options.get_link_query(), self._with_embeddings)
                    if runs[0].predicts_links
                    else predict_columns(runs, input_options, self._with_embeddings)
                )
        notes = [*notes, *input_notes]
        tables = {"to": columns, "embeddings": embeddings.build_columns() if embeddings else {}}
        if escaped_count := sum(write_columns(tables[key], file) for key, file in output_files.items()):
            notes.append(
                f"{format_count(escaped_count, 'cell')} began like a formula and got an apostrophe. "
                "Parquet output is not escaped."
            )
        embedding_ids, values = embeddings or (None, None)
        return Predictions(columns, notes, [run.result for run in runs], values, embedding_ids)
