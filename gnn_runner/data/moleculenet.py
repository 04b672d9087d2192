"""FreeSolv, ESOL, Lipophilicity, BBBP, BACE and Tox21, as published in MoleculeNet (Wu et al. 2018)."""

import csv
import gzip
import zlib
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from gnn_runner.data.cache import Arrays, compute_arrays_digest, load_remote_arrays
from gnn_runner.data.dataset import Dataset
from gnn_runner.data.download import create_sha256_validator
from gnn_runner.data.featurizers import FeaturizerName
from gnn_runner.data.molecules import (
    build_molecule_dataset,
    describe_invalid_smiles,
    get_rdkit_version,
    group_duplicates,
    read_smiles,
)
from gnn_runner.data.splits import FoldCount, SplitSeed, find_split_errors
from gnn_runner.data.splitters import RandomSplitter, SplitItems, create_splitter
from gnn_runner.tasks import TaskName, get_task_class
from gnn_runner.validation import validate_arguments

BASE_URL = "https://deepchemdata.s3-us-west-1.amazonaws.com/datasets/"
SPLIT_FRACTIONS = 0.8, 0.1, 0.1


class _Table(NamedTuple):
    file: str
    sha256: str | None
    row_count: int
    task: TaskName
    labels: tuple[str, ...]
    smiles_column: str = "smiles"


_ASSAYS = (
    "NR-AR NR-AR-LBD NR-AhR NR-Aromatase NR-ER NR-ER-LBD NR-PPAR-gamma SR-ARE SR-ATAD5 SR-HSE SR-MMP SR-p53"
)
TABLES = {
    "freesolv": _Table(
        "SAMPL.csv",
        "ab5895d914ee87cb563bd7b9611e869527bba45bec6b014d34dc495a0f9dcb72",
        642,
        "regression",
        ("expt",),
    ),
    "lipophilicity": _Table(
        "Lipophilicity.csv",
        "aed41590cb30609d51d8e08ad3ff06495a76e80e211358801f596b10da69bacd",
        4200,
        "regression",
        ("exp",),
    ),
    "esol": _Table(
        "delaney-processed.csv",
        "8c06a76f0c6487d29ab0f903e6a7a7139f189ab3c1178f159c8be8964602f189",
        1128,
        "regression",
        ("measured log solubility in mols per litre",),
    ),
    "bbbp": _Table(
        "BBBP.csv",
        "d07a38487aeac5cee5508413e468043ef3097451d2a112701c2d60be9ec6b662",
        2050,
        "binary",
        ("p_np",),
    ),
    "bace": _Table(
        "bace.csv",
        "f3fb9ce90bada3e2bd6148b0df13f8f8145a357bf87df0dd5b391ede974fc737",
        1513,
        "binary",
        ("Class",),
        "mol",
    ),
    "tox21": _Table("tox21.csv.gz", None, 7831, "multitask", tuple(_ASSAYS.split())),
}


@validate_arguments
def load_moleculenet(
    table: Literal["freesolv", "lipophilicity", "esol", "bbbp", "bace", "tox21"],
    *,
    split: str = "random",
    folds: FoldCount | None = None,
    split_seed: SplitSeed = 0,
    bond_properties: bool = True,
    featurizer: FeaturizerName = "basic",
    descriptors: bool = False,
) -> Dataset:
    """Load a table of molecules. `bond_properties` adds bond order, conjugation and ring channels."""
    source = TABLES[table]
    arrays = load_remote_arrays(
        "moleculenet",
        source.file,
        BASE_URL,
        lambda raw: _parse_table(source, raw, featurizer),
        f"{get_rdkit_version()} {featurizer}",
    )
    # The published protocol splits rows at random, without regard to repeated molecules.
    duplicates = None if split == "random" else group_duplicates(arrays["smiles"].tolist(), split)
    items = SplitItems(source.task, arrays["y"], SPLIT_FRACTIONS, duplicates, arrays["scaffolds"], folds)
    assignment = create_splitter(split, items, {"random": RandomSplitter}).select_split(split_seed)
    return build_molecule_dataset(
        arrays,
        torch.from_numpy(arrays["y"]),
        assignment.set_indices,
        bond_properties,
        featurizer,
        descriptor_smiles=arrays["smiles"].tolist() if descriptors else None,
        task=source.task,
        classes=source.labels,
        notes=tuple(describe_invalid_smiles(arrays["unread"].tolist(), source.row_count)),
        row_names=arrays["smiles"],
        source_digest=compute_arrays_digest(arrays),
        validation_errors=tuple(find_split_errors(source.task, arrays["y"], assignment.set_indices)),
        **assignment.get_dataset_fields(),
    )


def _parse_table(source: _Table, content: bytes, featurizer: FeaturizerName) -> Arrays:
    if source.sha256:
        create_sha256_validator(source.sha256)(content)
    try:
        text = (gzip.decompress(content) if source.file.endswith(".gz") else content).decode()
        rows: list[dict[str, Any]] = list(csv.DictReader(text.splitlines(), restval="?"))
        smiles = [row[source.smiles_column].strip() for row in rows]
        y = np.array([[row[label] or "nan" for label in source.labels] for row in rows], dtype=np.float32)
    except (OSError, EOFError, zlib.error, KeyError, csv.Error) as error:
        raise ValueError(f"it is not the complete table ({error})") from None
    if len(rows) != source.row_count:
        raise ValueError(f"it has {len(rows)} rows, not {source.row_count}")
    if get_task_class(source.task).is_classification and not np.isin(y[~np.isnan(y)], (0, 1)).all():
        raise ValueError("it has labels other than 0, 1 and blank")
    arrays = read_smiles(smiles, featurizer)
    invalid_rows = np.setdiff1d(np.arange(len(rows)), arrays["rows"])
    # The sort order of these keys affects the stored data fingerprint. The header is line 1.
    return arrays | {
        "y": y[arrays["rows"]],
        "smiles": np.array(smiles)[arrays["rows"]],
        "unread": np.array([f"line {row + 2}: {smiles[row]}" for row in invalid_rows], str),
    }
