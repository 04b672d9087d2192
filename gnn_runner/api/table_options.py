"""The options that `report` and `reproduce` share, which control the layout of their tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from gnn_runner.api.options import DocumentOptions
from gnn_runner.data.tables.names import parse_name_list
from gnn_runner.errors import InputError
from gnn_runner.reports.matrix import MatrixSettings

MAX_PRECISION = 9


class TableOptions(DocumentOptions):
    layout: Literal["list", "matrix"] | None = Field(
        None, description="list has a table per dataset; matrix has methods as rows and datasets as columns"
    )
    rows: str | list[str] = Field("", description="only these rows: comma-separated names or patterns")
    columns: str | list[str] = Field("", description="only these columns: comma-separated names or patterns")
    reference: str | None = Field(None, description="the row of a matrix to test every other row against")
    corrected: bool | None = Field(
        None, description="false omits the Nadeau-Bengio correction from a matrix's tests over several splits"
    )
    precision: str | None = Field(
        None,
        description="the decimals in a matrix: N, or N,M for percentages and other scores (default: 1,3)",
    )
    standalone: bool | None = Field(None, description="false writes LaTeX as a bare tabular, for \\input")

    @property
    def row_patterns(self) -> list[str]:
        return list(filter(None, parse_name_list(self.rows)))

    @property
    def column_patterns(self) -> list[str]:
        return list(filter(None, parse_name_list(self.columns)))

    @property
    def matrix_settings(self) -> MatrixSettings:
        settings = MatrixSettings(reference=self.reference, is_corrected=self.corrected is not False)
        if self.precision is None:
            return settings
        texts = parse_name_list(self.precision)
        if len(texts) > 2 or not all(text.isdecimal() and int(text) <= MAX_PRECISION for text in texts):
            raise InputError(
                f"precision={self.precision} must be one or two integers from 0 to {MAX_PRECISION}, "
                "such as 2 or 2,4."
            )
        return replace(settings, percent_digits=int(texts[0]), other_digits=int(texts[-1]))

    def validate_values(self, overrides: Sequence[str]) -> None:
        super().validate_values(overrides)
        if self.standalone is not None and not any(path.suffix.lower() == ".tex" for path in self.to):
            raise InputError("standalone= applies only to LaTeX output. Add to=table.tex.")
        if self.corrected is not None and self.reference is None:
            raise InputError("corrected= applies only to significance tests. Add reference=NAME.")

    def reject_matrix_options(self, *other_keys: str) -> None:
        """Raise `InputError` if an option of the matrix layout, or one of `other_keys`, is set."""
        for key in ("reference", "precision", *other_keys):
            if getattr(self, key):
                raise InputError(f"{key}= applies only to a matrix. Add layout=matrix.")
