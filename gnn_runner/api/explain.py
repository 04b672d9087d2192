"""Explains one prediction of saved models, and exports attention weights."""

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from gnn_runner.api.inference_options import InferenceOptions
from gnn_runner.api.options import Overrides, PathLike, UserPath
from gnn_runner.api.process_state import extend_import_path, isolate_call
from gnn_runner.api.results import Report
from gnn_runner.config.schema import translate_validation_errors
from gnn_runner.errors import InputError
from gnn_runner.output_files import OutputFile
from gnn_runner.reports.formats import validate_report_path


def explain_prediction(
    run: PathLike, overrides: Overrides = (), *, verbose: bool = False, **options: Any
) -> Report:
    """Find the edges that most affect one prediction, as `gnn-run explain` does.

    Args:
        run: A run directory, or the directory of one configuration's seeds.
        overrides: `dataset.` keys that name new files, such as `dataset.edges=today.csv`.
        verbose: Whether to print log messages.
        **options: `node`, `row` or `source` and `target`; `label`, `candidates`, `top`, `attention`, and
            those of `predict`. Only `to` and `attention` cause files to be written.
    """
    with isolate_call(verbose):
        return ExplainRequest(overrides, {"run": run, **options}).run()


class ExplainOptions(InferenceOptions):
    node: str | None = Field(None, description="the id of the node to explain")
    row: int | None = Field(None, description="the row number of the edge or molecule to explain")
    source: str | None = Field(None, description="link prediction: the source id of the pair to explain")
    target: str | None = Field(None, description="link prediction: the target id of the pair to explain")
    label: str | None = Field(None, description="the class or target to explain")
    candidates: int = Field(50, ge=1, le=1000, description="the number of edges whose removal is evaluated")
    top: int = Field(10, ge=1, le=1000, description="the number of edges to list")
    to: UserPath | None = Field(None, description="the report file (default: explain-ID.html)")
    attention: UserPath | None = Field(None, description="write all attention weights to this table file")

    @property
    def target_name(self) -> str | None:
        if self.source is not None:
            return f"{self.source}-{self.target}"
        return self.node if self.row is None else str(self.row)

    def validate_values(self, overrides: Sequence[str]) -> None:
        super().validate_values(overrides)
        if self.node is not None and self.row is not None:
            raise InputError("Give node=ID or row=NUMBER, not both.")
        if (self.source is None) != (self.target is None):
            raise InputError("A pair of nodes requires both source=ID and target=ID.")
        if self.source is not None and (self.node, self.row) != (None, None):
            raise InputError("Give source=ID and target=ID without node= and row=.")
        has_report_options = self.model_fields_set & {"label", "candidates", "top", "to"}
        if self.target_name is None and (has_report_options or not self.attention):
            raise InputError(
                "Say what to explain: node=ID, or for an edge or a molecule row=NUMBER, or for link "
                "prediction source=ID target=ID."
            )


class ExplainRequest:
    """A validated call of `explain`. With `writes_default_file`, `to` defaults to `explain-ID.html`."""

    def __init__(
        self, overrides: Overrides, keywords: Mapping[str, Any], writes_default_file: bool = False
    ) -> None:
        options, self._dataset_overrides = ExplainOptions.parse_overrides(overrides, keywords)
        self.options, report_path = options, options.to
        if writes_default_file and not report_path and options.target_name is not None:
            report_path = Path(f"explain-{re.sub(r'[^A-Za-z0-9_-]', '_', options.target_name)[:60]}.html")
        if report_path:
            validate_report_path(report_path)
            if options.attention and options.attention.absolute() == report_path.absolute():
                raise InputError(f"to= and attention= name the same file, {report_path}.")
        self._report_files = [OutputFile("to", report_path, options.overwrite)] if report_path else []
        self._attention_files = (
            [OutputFile("attention", options.attention, options.overwrite)] if options.attention else []
        )

    def run(self, import_context: AbstractContextManager[None] | None = None) -> Report:
        """Compute the explanation and write the output files. torch is imported in `import_context`."""
        with import_context or nullcontext():
            from gnn_runner.inference.explanation_report import (
                build_attention_table,
                build_explanation_report,
                locate_pair,
                locate_target,
            )
            from gnn_runner.inference.export import validate_table_path, write_columns
            from gnn_runner.inference.input_factory import open_inputs
            from gnn_runner.inference.saved_runs import load_saved_runs

        options, report = self.options, Report("")
        with extend_import_path(None):
            runs, notes = load_saved_runs(options.run, device=options.device, trust_code=options.trust_code)
            options.validate_link_options(runs[0], ("source", "target"))
            if runs[0].predicts_links and (options.node, options.row) != (None, None):
                raise InputError("A model of link prediction explains a pair. Give source=ID target=ID.")
            if len({run.preprocessing_key for run in runs}) > 1:
                raise InputError(
                    f"The seeds in run={options.run} have different splits. Give the directory of one seed."
                )
            for output_file in self._attention_files:
                validate_table_path(output_file)
            for output_file in [*self._attention_files, *self._report_files]:
                output_file.validate(
                    options.find_input_paths(self._dataset_overrides), runs[0].metadata["files"].values()
                )
            input_options = replace(options.get_input_options(self._dataset_overrides), lists_all_ids=True)
            with translate_validation_errors("dataset"), open_inputs(runs[0], input_options) as inputs:
                graph, target = (
                    locate_pair(inputs, options.source, options.target)
                    if runs[0].predicts_links
                    else locate_target(inputs, options.node, options.row)
                )
                attention = build_attention_table(runs, inputs, graph) if options.attention else {}
                if target:
                    candidate_count = max(options.candidates, options.top)
                    document = build_explanation_report(
                        runs, inputs, graph, target, options.label, candidate_count, options.top
                    )
                    document.notes.extend([*notes, *inputs.notes])
                    report = Report.from_document(document, self._report_files)
        for output_file in self._attention_files:
            write_columns(attention, output_file)
            report = replace(report, output_paths=[*report.output_paths, output_file.path])
        return report
