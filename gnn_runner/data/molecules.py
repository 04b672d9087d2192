"""Converts SMILES strings to graphs. RDKit parses them once, and edge features are fitted for each split."""

from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.cache import Arrays, load_cached_arrays
from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.data.descriptors import DescriptorEncoder, compute_descriptors
from gnn_runner.data.featurizers import BOND_ORDERS, BOND_PROPERTIES, FEATURIZERS, FeaturizerName
from gnn_runner.data.splitters import DuplicateGroups
from gnn_runner.errors import InputError

# ECFP4, as in MoleculeNet's baselines.
FINGERPRINT_RADIUS, FINGERPRINT_BITS = 2, 1024
_MAX_LISTED_COUNT, _MAX_LINE_LENGTH = 20, 100


def get_rdkit_version() -> str:
    """Return the installed version of RDKit, or raise an `InputError` if there is none."""
    try:
        return metadata.version("rdkit")
    except metadata.PackageNotFoundError:
        raise InputError(
            'Molecules need RDKit. In the project\'s directory, run: pip install ".[molecules]"'
        ) from None


def describe_invalid_smiles(lines: Sequence[str], row_count: int) -> list[str]:
    """Return one note that lists `lines`, each the row and text of an invalid SMILES, or none."""
    listed = [
        line if len(line) <= _MAX_LINE_LENGTH else f"{line[:_MAX_LINE_LENGTH]}…"
        for line in lines[:_MAX_LISTED_COUNT]
    ]
    listed += [f"and {len(lines) - _MAX_LISTED_COUNT:,} more"] * (len(lines) > _MAX_LISTED_COUNT)
    note = f"RDKit cannot read {len(lines):,} of {row_count:,} SMILES, which are left out:"
    return ["\n  ".join([note, *listed])] if lines else []


def read_smiles(smiles: Sequence[str], featurizer_name: FeaturizerName = "basic") -> Arrays:
    """Parse the valid SMILES into concatenated atom and bond arrays. `rows` has their indices."""
    from rdkit import Chem, rdBase
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
    from rdkit.Chem.Scaffolds import MurckoScaffold

    featurizer = FEATURIZERS[featurizer_name]
    morgan = GetMorganGenerator(radius=FINGERPRINT_RADIUS, fpSize=FINGERPRINT_BITS)
    rows: list[int] = []
    scaffolds, fingerprints, molecule_of_atom = [], [], []
    atoms: list[tuple[Any, ...]] = []
    bonds: list[tuple[Any, ...]] = []
    with rdBase.BlockLogs():
        for row, text in enumerate(smiles):
            molecule = Chem.MolFromSmiles(text)
            if molecule is None or not molecule.GetNumAtoms():
                continue
            offset = len(atoms)
            bonds += [
                (offset + bond.GetBeginAtomIdx(), offset + bond.GetEndAtomIdx(), *featurizer.read_bond(bond))
                for bond in molecule.GetBonds()
            ]
            atoms += [(atom.GetAtomicNum(), *featurizer.read_atom(atom)) for atom in molecule.GetAtoms()]
            molecule_of_atom += [len(rows)] * molecule.GetNumAtoms()
            scaffolds.append(MurckoScaffold.MurckoScaffoldSmiles(mol=molecule))
            fingerprints.append(np.packbits(morgan.GetFingerprintAsNumPy(molecule)))
            rows.append(row)
    atom_table = np.array(atoms, dtype=featurizer.atom_dtype).reshape(len(atoms), -1 if atoms else 1)
    bond_table = np.array(bonds, dtype=np.int32).reshape(-1, 2 + featurizer.bond_width)
    return {
        "rows": np.array(rows, dtype=np.int64),
        "scaffolds": np.unique(scaffolds, return_inverse=True)[1],
        "fingerprints": np.array(fingerprints, dtype=np.uint8).reshape(-1, FINGERPRINT_BITS // 8),
        "molecule_of_atom": np.array(molecule_of_atom, dtype=np.int64),
        "atomic_numbers": atom_table[:, 0].astype(np.int32),
        "atoms": atom_table[:, 1:].copy(),
        "bond_ends": bond_table[:, :2].T.copy(),
        "bonds": bond_table[:, 2:].copy(),
    }


def compute_structure_ids(smiles: Sequence[str]) -> NDArray[np.int64]:
    """Return ids that are equal for spellings and stereoisomers of one molecule."""
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecules = map(Chem.MolFromSmiles, smiles)
        spellings = [
            Chem.MolToSmiles(molecule, isomericSmiles=False) if molecule else "" for molecule in molecules
        ]
    return np.unique(np.array(spellings, object), return_inverse=True)[1]


def group_duplicates(smiles: Sequence[str], split: str) -> DuplicateGroups | None:
    """Group the rows of each molecule, or return None if `dataset.split=split` keeps scaffolds together."""
    # Duplicates share their scaffold, and finding them would parse every SMILES again.
    if split in ("scaffold", "deterministic_scaffold"):
        return None
    arrays = load_cached_arrays(
        "structures", build_cache_key(smiles), lambda: {"group_ids": compute_structure_ids(smiles)}
    )
    return DuplicateGroups("molecule", arrays["group_ids"])


def build_cache_key(smiles: Sequence[str]) -> dict[str, bytes]:
    """Return the key under which arrays that RDKit derives from `smiles` are cached."""
    return {"smiles": "\0".join(smiles).encode(), "rdkit": get_rdkit_version().encode()}


def load_descriptors(smiles: Sequence[str]) -> Arrays:
    """Return the result of `compute_descriptors`, which is cached."""
    return load_cached_arrays("descriptors", build_cache_key(smiles), lambda: compute_descriptors(smiles))


def append_descriptors(
    graph_attr: NDArray[np.float32] | None, descriptors: Arrays, encoder: DescriptorEncoder
) -> NDArray[np.float32]:
    """Return the columns of `graph_attr`, if any, followed by the encoded `descriptors`."""
    encoded = encoder.encode(descriptors)
    return encoded if graph_attr is None else np.concatenate([graph_attr, encoded], axis=1)


def get_featurizer_name(preprocessing: Mapping[str, Any]) -> FeaturizerName:
    """Return the featurizer that `Dataset.preprocessing` records. Released runs record none."""
    return preprocessing.get("featurizer", "basic")


def build_molecule_graph(
    arrays: Arrays,
    edge_names: Sequence[str],
    featurizer_name: FeaturizerName = "basic",
    graph_attr: NDArray[np.float32] | None = None,
) -> Data:
    """Build the disjoint union of the molecules. `graph_attr` has each molecule's own features."""
    featurizer = FEATURIZERS[featurizer_name]
    edge_index, edge_attr = featurizer.encode_edges(arrays, edge_names)
    fields = {
        "x": featurizer.encode_atoms(arrays),
        "edge_index": edge_index,
        "edge_attr": edge_attr,
        "batch": arrays["molecule_of_atom"],
        "fingerprints": arrays["fingerprints"],
        "graph_attr": graph_attr,
    }
    return Data(**{name: torch.from_numpy(array) for name, array in fields.items() if array is not None})


def build_molecule_dataset(
    arrays: Arrays,
    y: Tensor,
    set_indices: NDArray[np.int64],
    bond_properties: bool,
    featurizer_name: FeaturizerName = "basic",
    graph_attr: NDArray[np.float32] | None = None,
    descriptor_smiles: Sequence[str] | None = None,
    **dataset_fields: Any,
) -> Dataset:
    """Build a graph-level dataset.

    Args:
        descriptor_smiles: The SMILES of the molecules in `arrays`, if their descriptors are inputs.
        dataset_fields: Further arguments of `Dataset`.
    """
    names = FEATURIZERS[featurizer_name].fit_edge_names(arrays, set_indices == 0, bond_properties)
    preprocessing: dict[str, Any] = {"edge_features": names, "featurizer": featurizer_name}
    if descriptor_smiles:
        descriptors = load_descriptors(descriptor_smiles)
        encoder = DescriptorEncoder.fit(descriptors, set_indices == 0)
        graph_attr = append_descriptors(graph_attr, descriptors, encoder)
        preprocessing["descriptors"] = encoder.model_dump()
        note = f"{len(encoder.quantiles)} RDKit descriptors of each molecule are inputs."
        dataset_fields["notes"] = (*dataset_fields["notes"], note)
    union = build_molecule_graph(arrays, names, featurizer_name, graph_attr).update(
        {"y": y, **create_split_masks(torch.from_numpy(set_indices))}
    )
    orders = [names.index(order) for order in BOND_PROPERTIES[: len(BOND_ORDERS)] if bond_properties]
    dataset_fields["preprocessing"] = dataset_fields.get("preprocessing", {}) | preprocessing
    categories = {"bond": orders} if orders else {}
    return Dataset(
        (union,), level="graph", edge_names=tuple(names), edge_categories=categories, **dataset_fields
    )
