"""`dataset.descriptors`: RDKit's 2D descriptors of each molecule, as quantiles of the training molecules."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import batched

import joblib  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.cache import Arrays
from gnn_runner.data.tables.schema import StoredModel
from gnn_runner.errors import InputError

QUANTILE_LEVELS = np.linspace(0, 1, 33)
# Their characteristic polynomial takes time in the fourth power of the atom count, and overflows.
EXCLUDED_DESCRIPTORS = ("Ipc", "AvgIpc")
MOLECULES_PER_JOB = 500


class DescriptorEncoder(StoredModel):
    """Map descriptors to their cumulative frequency in training, minus 0.5. `model.json` stores the field.

    Attributes:
        quantiles: By descriptor name, its values at `QUANTILE_LEVELS`.
    """

    quantiles: dict[str, list[float]]

    @classmethod
    def fit(cls, descriptors: Arrays, train_mask: NDArray[np.bool_]) -> "DescriptorEncoder":
        """Fit on the rows `train_mask` of `compute_descriptors`. A constant descriptor is encoded as 0."""
        quantiles = {}
        for name, column in zip(descriptors["names"], descriptors["values"][train_mask].T, strict=True):
            values = column[np.isfinite(column)].tolist() or [0.0]
            quantiles[str(name)] = np.quantile(values, QUANTILE_LEVELS, method="nearest").tolist()
        return cls(quantiles=quantiles)

    def encode(self, descriptors: Arrays) -> NDArray[np.float32]:
        """Return `[molecule_count, len(quantiles)]`. An undefined value is 0, like the median."""
        columns = dict(zip(descriptors["names"].tolist(), descriptors["values"].T, strict=True))
        encoded = np.zeros((len(descriptors["values"]), len(self.quantiles)), np.float32)
        for index, (name, quantiles) in enumerate(self.quantiles.items()):
            if name not in columns:
                raise InputError(f"The model reads the descriptor {name}, which this version of RDKit lacks.")
            # Equal quantiles share the mean of their levels.
            knots, groups, counts = np.unique(quantiles, return_inverse=True, return_counts=True)
            levels = np.bincount(groups, QUANTILE_LEVELS) / counts
            encoded[:, index] = np.interp(columns[name], knots, levels - 0.5)
        return np.nan_to_num(encoded)


def compute_descriptors(smiles: Sequence[str]) -> Arrays:
    """Return the descriptors' `names`, and their `values` for each of the valid `smiles`, or NaN."""
    chunks = list(batched(smiles, MOLECULES_PER_JOB))
    parallel = joblib.Parallel(min(len(chunks), joblib.cpu_count()))
    values = parallel(joblib.delayed(_compute_chunk)(chunk) for chunk in chunks)
    return {"names": np.array(_list_descriptor_names()), "values": np.concatenate(values)}


def _list_descriptor_names() -> list[str]:
    from rdkit.Chem import Descriptors

    return [name for name, _ in Descriptors.descList if name not in EXCLUDED_DESCRIPTORS]


def _compute_chunk(smiles: Sequence[str]) -> NDArray[np.float64]:
    from rdkit import Chem, rdBase
    from rdkit.Chem import Descriptors

    functions = [getattr(Descriptors, name) for name in _list_descriptor_names()]
    values = np.full((len(smiles), len(functions)), np.nan)
    with rdBase.BlockLogs(), np.errstate(all="ignore"):
        for row, molecule in zip(values, map(Chem.MolFromSmiles, smiles), strict=True):
            for index, function in enumerate(functions):
                # Some descriptors are undefined for metals, or for a molecule without heavy atoms.
                with suppress(ArithmeticError, RuntimeError, ValueError):
                    row[index] = function(molecule)
    return values
