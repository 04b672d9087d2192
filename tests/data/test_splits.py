import numpy as np
import pytest

from gnn_runner.data.smiles import load_smiles
from gnn_runner.data.splits import split_by_group, split_randomly, split_stratified
from gnn_runner.data.splitters import (
    SPLITTER_CLASSES,
    PredefinedSplitter,
    SplitAssignment,
    SplitItems,
    Splitter,
)
from gnn_runner.data.tables.load import load_table
from tests.table_fixtures import make_payment_tables, write_csv, write_payment_tables


def test_random_split_follows_fractions_and_seed():
    split = split_randomly(1000, (0.05, 0.15), seed=3)
    assert np.bincount(split).tolist() == [50, 150, 800]
    assert np.array_equal(split, split_randomly(1000, (0.05, 0.15), seed=3))
    assert not np.array_equal(split, split_randomly(1000, (0.05, 0.15), seed=4))


@pytest.mark.parametrize("seed", range(5))
def test_group_split_is_disjoint_with_largest_group_in_training(seed):
    groups = np.r_[np.full(90, -1), np.random.default_rng(seed).integers(400, size=910)]
    split = split_by_group(groups.tolist(), (0.8, 0.1), seed)
    assert all(len(set(split[groups == group])) == 1 for group in groups)
    assert np.bincount(split) == pytest.approx([800, 100, 100], abs=5)
    assert not split[:90].any()
    assert not np.array_equal(split, split_by_group(groups.tolist(), (0.8, 0.1), seed + 1))


class RotatingSplitter(Splitter):
    split_count = 3

    def get_split(self, split_index, seed):
        return SplitAssignment((np.arange(len(self.items.y)) + split_index) % 3, "rotating", f"Seed {seed}.")


def test_registered_splitter_applies_to_tables_and_molecules(tmp_path, monkeypatch):
    monkeypatch.setitem(SPLITTER_CLASSES, "rotating", RotatingSplitter)
    files = write_payment_tables(tmp_path, *make_payment_tables())
    path = write_csv(tmp_path / "molecules.csv", [{"smiles": "C" * n, "y": n + 0.5} for n in range(1, 13)])
    options = {"split": "rotating", "split_seed": 7}
    for dataset in load_table(**files, label="risky", **options), load_smiles(path=path, **options):
        assert dataset.get_set_indices()[:4].tolist() == [1, 2, 0, 1]
        assert dataset.split_name == "rotating" and "Seed 2." in dataset.notes


def test_predefined_split_is_seed_modulo_split_count():
    set_indices = np.array([[0, 2], [1, 0], [2, 1], [-1, 0]])
    masks = [set_indices == index for index in range(3)]
    splitter = PredefinedSplitter(SplitItems("multiclass", np.zeros(4, int)), masks)
    for seed in range(5):
        assert splitter.select_split(seed).set_indices.tolist() == set_indices[:, seed % 2].tolist()


def test_stratified_split_of_small_strata_has_validation_items():
    set_indices = split_stratified("regression", np.arange(20.0)[:, None], (0.8, 0.1, 0.1), seed=0)
    assert np.bincount(set_indices).tolist() == [16, 2, 2]
