"""The algorithms behind the splitters. Each returns every item's index in `SPLITS`, or -1."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field
from pydantic_core import PydanticCustomError

from gnn_runner.tasks import TaskName, get_task_class

SplitSeed = Annotated[int, Field(ge=0, lt=2**32)]
FoldCount = Annotated[int, Field(ge=2, le=100)]
DEFAULT_FRACTIONS = 0.6, 0.2, 0.2


def _validate_fractions(fractions: list[float]) -> list[float]:
    if len(fractions) != 3 or min(fractions) <= 0 or abs(sum(fractions) - 1) > 1e-6:
        raise PydanticCustomError("fractions", "three positive fractions that sum to 1")
    return fractions


SplitFractions = Annotated[list[float], AfterValidator(_validate_fractions)]


def split_randomly(item_count: int, fractions: Sequence[float], seed: int) -> NDArray[np.int64]:
    """Give the first two `fractions` of the items to training and validation, and the rest to test."""
    sizes = [round(item_count * fraction) for fraction in fractions[:2]]
    # NumPy guarantees that the stream of RandomState, unlike that of Generator, never changes.
    return np.random.RandomState(seed).permutation(np.repeat([0, 1, 2], [*sizes, item_count - sum(sizes)]))


def split_by_group(groups: Sequence[Hashable], fractions: Sequence[float], seed: int) -> NDArray[np.int64]:
    """Split as `split_randomly` does, with no group in two sets.

    Groups are assigned in random order to the first set with enough capacity. Those larger than half the
    validation set go first, and so to training, because they would dominate a held-out set.
    """
    members, item_count = _list_group_members(groups), len(groups)
    shuffled = [members[index] for index in np.random.RandomState(seed).permutation(len(members))]
    capacities = [round(item_count * fractions[0]), round(item_count * fractions[1]), item_count]
    set_indices = np.empty(item_count, dtype=np.int64)
    for items in sorted(shuffled, key=lambda items: len(items) <= item_count * fractions[1] / 2):
        set_index = next(index for index, capacity in enumerate(capacities) if capacity >= len(items))
        set_indices[items] = set_index
        capacities[set_index] -= len(items)
    return set_indices


def split_by_group_size(groups: Sequence[Hashable], fractions: Sequence[float]) -> NDArray[np.int64]:
    """Assign groups in order of decreasing size, as MoleculeNet's scaffold split does.

    A group goes to training if that stays within its fraction, else to validation if the two sets together
    stay within their total, and else to test. Among groups of one size, the one that starts last goes first.
    """
    train_limit, non_test_limit = fractions[0] * len(groups), (fractions[0] + fractions[1]) * len(groups)
    set_indices, sizes = np.empty(len(groups), dtype=np.int64), [0, 0, 0]
    for items in sorted(_list_group_members(groups), key=lambda items: (-len(items), -items[0])):
        if sizes[0] + len(items) <= train_limit:
            set_index = 0
        else:
            set_index = 1 if sizes[0] + sizes[1] + len(items) <= non_test_limit else 2
        set_indices[items] = set_index
        sizes[set_index] += len(items)
    return set_indices


def _list_group_members(groups: Sequence[Hashable]) -> list[list[int]]:
    """Return the item indices of each group, in order of first appearance."""
    items_by_group: dict[Hashable, list[int]] = defaultdict(list)
    for item, group in enumerate(groups):
        items_by_group[group].append(item)
    return list(items_by_group.values())


def _shuffle_within_strata(
    task: TaskName, y: NDArray[Any], seed: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the labelled items' indices, sorted by stratum and shuffled in it, and the strata's sizes."""
    task_class = get_task_class(task)
    labelled_indices = np.flatnonzero(task_class.get_labelled_mask(y))
    # NumPy sorts short integers by radix, in linear time.
    strata = task_class.compute_strata(y[labelled_indices])
    strata = strata.astype(np.int16) if strata.max(initial=0) < 2**15 else strata
    order = np.random.RandomState(seed).permutation(len(labelled_indices))
    order = order[strata[order].argsort(kind="stable")]
    return labelled_indices[order], np.unique(strata, return_counts=True)[1]


def split_stratified(
    task: TaskName, y: NDArray[Any], fractions: Sequence[float], seed: int
) -> NDArray[np.int64]:
    """Split each of the task's strata by `fractions`, leaving it at least one training item.

    Unlabelled items get -1.
    """
    indices, sizes = _shuffle_within_strata(task, y, seed)
    # Cumulative sums are rounded, so that many small strata do not all round the same way.
    val_sizes, test_sizes = (
        np.diff(np.round(sizes.cumsum() * fraction), prepend=0).astype(int) for fraction in fractions[1:]
    )
    min_sizes = (sizes >= 3) & get_task_class(task).is_classification
    test_sizes = np.minimum(np.maximum(test_sizes, min_sizes), sizes - 1)
    val_sizes = np.minimum(np.maximum(val_sizes, min_sizes), sizes - 1 - test_sizes)
    if not val_sizes.any():
        # Small strata can all round validation and test up together, and then have room only for test.
        candidates = np.flatnonzero(sizes - test_sizes >= 2)
        val_count = min(round(len(indices) * fractions[1]), len(candidates))
        val_sizes[candidates[np.linspace(0, len(candidates), val_count, endpoint=False, dtype=int)]] = 1
    return _assign_sets(len(y), indices, [sizes - val_sizes - test_sizes, val_sizes, test_sizes])


def split_per_class(
    task: TaskName, y: NDArray[Any], train_count: int, val_count: int, seed: int
) -> NDArray[np.int64]:
    """Give `train_count` items of each class to training, `val_count` to validation, and the rest to test."""
    indices, sizes = _shuffle_within_strata(task, y, seed)
    counts = np.broadcast_arrays(train_count, val_count, sizes - train_count - val_count)
    return _assign_sets(len(y), indices, counts)


def _assign_sets(
    item_count: int, indices: NDArray[np.int64], counts: Sequence[NDArray[np.int64]]
) -> NDArray[np.int64]:
    """Assign consecutive `indices` to the sets. `counts` has each set's size in each stratum."""
    set_indices = np.full(item_count, -1)
    set_indices[indices] = np.tile([0, 1, 2], len(counts[0])).repeat(np.stack(counts, 1).flatten())
    return set_indices


def split_into_folds(
    task: TaskName, y: NDArray[Any], fold_count: int, val_fraction: float
) -> NDArray[np.int8]:
    """Return the set indices of every split of a stratified cross-validation, `[fold_count, item_count]`.

    Split k tests on fold k, and validates on a stratified `val_fraction` of the other folds.
    """
    indices, _ = _shuffle_within_strata(task, y, 0)
    fold_indices = np.arange(len(indices)) % fold_count
    set_indices = np.full((fold_count, len(y)), -1, np.int8)
    for fold_index in range(fold_count):
        is_test = fold_indices == fold_index
        others = indices[~is_test]
        drawn = split_stratified(task, y[others], (1 - val_fraction, val_fraction, 0), fold_index)
        set_indices[fold_index, others] = drawn == 1
        set_indices[fold_index, indices[is_test]] = 2
    return set_indices


def merge_groups(y: NDArray[Any], group_ids: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the label of each group, which is the largest of its items', and each item's group index."""
    _, first_indices, group_indices = np.unique(group_ids, return_index=True, return_inverse=True)
    # Groups are ordered by first appearance, so that singleton groups give the ungrouped split.
    group_indices = first_indices.argsort().argsort()[group_indices]
    group_y = y[np.sort(first_indices)]
    np.fmax.at(group_y, group_indices, y)
    return group_y, group_indices


def find_split_errors(task: TaskName, y: NDArray[Any], set_indices: NDArray[np.int64]) -> list[str]:
    """Return a message for each set that cannot be trained on or scored."""
    errors = (
        get_task_class(task).get_split_error(name, y[set_indices == index], y)
        for index, name in enumerate(("training", "validation", "test"))
    )
    return list(filter(None, errors))
