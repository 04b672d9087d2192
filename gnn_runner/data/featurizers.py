"""The values of `dataset.featurizer`: each defines the atom and edge features of molecules."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, final

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.cache import Arrays
from gnn_runner.errors import InputError

FeaturizerName = Literal["basic", "chemprop"]
Floats = NDArray[np.float32]

BOND_ORDERS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
BOND_PROPERTIES = (*(order.lower() for order in BOND_ORDERS), "conjugated", "ring")

# Any other element is the eleventh kind.
ELEMENTS = ("B", "C", "N", "O", "F", "P", "S", "Cl", "Br", "I")
MAX_DEGREE, MAX_HYDROGENS = 5, 4
# A type of atom or of atom pair gets its own channel if this fraction of the training molecules has it.
MIN_TYPE_FRACTION = 0.005
_TYPE_BASE = 128

# In Chemprop's column order. Each group has one more column for any other value.
CHEMPROP_ATOM_GROUPS: dict[str, Sequence[Any]] = {
    "atomic number": (*range(1, 37), 53),
    "total degree": range(6),
    "formal charge": (-1, -2, 1, 2, 0),
    "chiral tag": range(4),
    "hydrogens": range(5),
    "hybridization": ("S", "SP", "SP2", "SP2D", "SP3", "SP3D", "SP3D2"),
}
STEREO_NAMES = ("none", "any", "Z", "E", "cis", "trans", "other")
MASS_SCALE = 0.01


class Featurizer(ABC):
    """Convert RDKit's atoms and bonds to compact rows, which are cached, and those rows to model inputs.

    Attributes:
        atom_dtype: The type of `arrays["atoms"]`.
        one_hot_sizes: The number of values of each leading column of `read_atom`, which is an index.
        bond_width: The length of the result of `read_bond`.
    """

    atom_dtype: ClassVar[type[np.generic]]
    one_hot_sizes: ClassVar[Sequence[int]]
    bond_width: ClassVar[int] = len(BOND_PROPERTIES)

    @abstractmethod
    def read_atom(self, atom: Any) -> tuple[Any, ...]:
        """Return the row of `arrays["atoms"]` for an RDKit atom."""

    def read_bond(self, bond: Any) -> tuple[Any, ...]:
        """Return the row of `arrays["bonds"]` for an RDKit bond, which begins with `BOND_PROPERTIES`."""
        order = bond.GetBondType().name
        return *(order == name for name in BOND_ORDERS), bond.GetIsConjugated(), bond.IsInRing()

    def encode_atoms(self, arrays: Arrays) -> Floats:
        """Return `x`, `[atom_count, width]`."""
        atoms, sizes = arrays["atoms"], self.one_hot_sizes
        one_hots = [atoms[:, column, None] == np.arange(size) for column, size in enumerate(sizes)]
        return np.hstack([*one_hots, atoms[:, len(sizes) :]], dtype=np.float32)

    @abstractmethod
    def fit_edge_names(
        self, arrays: Arrays, train_mask: NDArray[np.bool_], bond_properties: bool
    ) -> list[str]:
        """Return the names of the edge features, which may depend on the molecules in `train_mask`."""

    @abstractmethod
    def encode_edges(self, arrays: Arrays, names: Sequence[str]) -> tuple[NDArray[np.int64], Floats]:
        """Return `edge_index` and `edge_attr`, whose columns are `names`."""


@final
class BasicFeaturizer(Featurizer):
    """Give atoms 25 features, and edges one channel for each type of atom or of atom pair."""

    atom_dtype = np.int32
    one_hot_sizes = len(ELEMENTS) + 1, MAX_DEGREE + 1, MAX_HYDROGENS + 1

    def read_atom(self, atom: Any) -> tuple[Any, ...]:
        symbol = atom.GetSymbol()
        return (
            ELEMENTS.index(symbol) if symbol in ELEMENTS else len(ELEMENTS),
            min(atom.GetDegree(), MAX_DEGREE),
            min(atom.GetTotalNumHs(), MAX_HYDROGENS),
            atom.GetFormalCharge(),
            atom.IsInRing(),
            atom.GetIsAromatic(),
        )

    def fit_edge_names(
        self, arrays: Arrays, train_mask: NDArray[np.bool_], bond_properties: bool
    ) -> list[str]:
        """Name the types by their atomic numbers. Types that are rare in `train_mask` share one channel."""
        names = []
        for kind, (types, molecule) in _get_types(arrays).items():
            type_in_molecule = np.unique((types * len(train_mask) + molecule)[train_mask[molecule]])
            type_ids, molecule_counts = np.unique(type_in_molecule // len(train_mask), return_counts=True)
            names += [
                _format_type_name(kind, type_id)
                for type_id in type_ids[molecule_counts >= MIN_TYPE_FRACTION * train_mask.sum()]
            ]
            names.append(f"{kind} other")
        return [*names, *BOND_PROPERTIES] if bond_properties else names

    def encode_edges(self, arrays: Arrays, names: Sequence[str]) -> tuple[NDArray[np.int64], Floats]:
        """Return a self-loop for each atom, and then each bond in both directions."""
        columns, atom_count, endpoints = [], len(arrays["atoms"]), arrays["bond_ends"]
        index_by_name = {name: index for index, name in enumerate(names)}
        for kind, (types, _) in _get_types(arrays).items():
            distinct, inverse = np.unique(types, return_inverse=True)
            indices = [
                index_by_name.get(_format_type_name(kind, type_id), index_by_name[f"{kind} other"])
                for type_id in distinct
            ]
            columns.append(np.array(indices, np.int64)[inverse])
        edge_attr = np.eye(len(names), dtype=np.float32)[np.concatenate([*columns, columns[1]])]
        if BOND_PROPERTIES[0] in index_by_name:
            edge_attr[atom_count:, -len(BOND_PROPERTIES) :] = np.vstack([arrays["bonds"]] * 2)
        return np.hstack([np.tile(np.arange(atom_count), (2, 1)), endpoints, endpoints[::-1]]), edge_attr


@final
class ChempropFeaturizer(Featurizer):
    """Give atoms the 72 features of Chemprop 2, and bonds its 14. There are no self-loops."""

    atom_dtype = np.float32
    one_hot_sizes = tuple(len(group) + 1 for group in CHEMPROP_ATOM_GROUPS.values())
    bond_width = len(BOND_PROPERTIES) + 1

    def __init__(self) -> None:
        self._index_maps = [
            {value: index for index, value in enumerate(group)} for group in CHEMPROP_ATOM_GROUPS.values()
        ]

    def read_atom(self, atom: Any) -> tuple[Any, ...]:
        values = (
            atom.GetAtomicNum(),
            atom.GetTotalDegree(),
            atom.GetFormalCharge(),
            int(atom.GetChiralTag()),
            atom.GetTotalNumHs(),
            atom.GetHybridization().name,
        )
        indices = [
            group.get(value, len(group)) for value, group in zip(values, self._index_maps, strict=True)
        ]
        return *indices, atom.GetIsAromatic(), MASS_SCALE * atom.GetMass()

    def read_bond(self, bond: Any) -> tuple[Any, ...]:
        return *super().read_bond(bond), min(int(bond.GetStereo()), len(STEREO_NAMES) - 1)

    def fit_edge_names(
        self, arrays: Arrays, train_mask: NDArray[np.bool_], bond_properties: bool
    ) -> list[str]:
        if not bond_properties:
            raise InputError(
                "dataset.bond_properties=false needs dataset.featurizer=basic, because the bond features of "
                "dataset.featurizer=chemprop are fixed."
            )
        return ["no bond", *BOND_PROPERTIES, *(f"stereo {name}" for name in STEREO_NAMES)]

    def encode_edges(self, arrays: Arrays, names: Sequence[str]) -> tuple[NDArray[np.int64], Floats]:
        """Return each bond in both directions. The column `no bond` is always 0, as in Chemprop."""
        bonds, endpoints = arrays["bonds"], arrays["bond_ends"].astype(np.int64)
        stereo = bonds[:, -1:] == np.arange(len(STEREO_NAMES))
        features = np.hstack([np.zeros((len(bonds), 1)), bonds[:, :-1], stereo], dtype=np.float32)
        return np.hstack([endpoints, endpoints[::-1]]), np.vstack([features] * 2)


FEATURIZERS: dict[FeaturizerName, Featurizer] = {"basic": BasicFeaturizer(), "chemprop": ChempropFeaturizer()}


def _get_types(arrays: Arrays) -> dict[str, tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Return the type id and the molecule index of each atom, and of each bond."""
    endpoints, molecule = arrays["bond_ends"], arrays["molecule_of_atom"]
    numbers = arrays["atomic_numbers"].astype(np.int64)
    pairs = numbers[endpoints].min(0) * _TYPE_BASE + numbers[endpoints].max(0)
    return {"atom": (numbers, molecule), "bond": (pairs, molecule[endpoints[0]])}


def _format_type_name(kind: str, type_id: int) -> str:
    return f"atom {type_id}" if kind == "atom" else f"bond {type_id // _TYPE_BASE}-{type_id % _TYPE_BASE}"
