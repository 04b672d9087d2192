"""The `Splitter` interface, and the splitters that do not depend on a dataset's source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.splits import (
    DEFAULT_FRACTIONS,
    find_split_errors,
    merge_groups,
    split_by_group,
    split_by_group_size,
    split_into_folds,
    split_per_class,
    split_randomly,
    split_stratified,
)
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count
from gnn_runner.tasks import TaskName, get_task_class


@dataclass(frozen=True, eq=False)
class DuplicateGroups:
    """Groups of items that describe one entity, and would leak their label if they were split apart.

    Attributes:
        entity_name: What a group has in common, such as "molecule".
        group_ids: `[item_count]`, equal within a group.
    """

    entity_name: str
    group_ids: NDArray[np.int64]

    def count_duplicates(self, mask: NDArray[np.bool_]) -> int:
        """Count the items in `mask` that are not the first of their group there."""
        # Sorting is ten times as fast as np.unique on millions of distinct values.
        return int((np.diff(np.sort(self.group_ids[mask])) == 0).sum())


@dataclass(frozen=True, eq=False)
class SplitItems:
    """The nodes, graphs or rows to split.

    Attributes:
        task, y: As in `Dataset`, with one row of `y` for each item.
        fractions: The sizes of the training, validation and test sets, which sum to 1.
        scaffolds: For molecules, each item's scaffold id, or -1 to put it in no set.
        fold_count: `dataset.folds`, or None if that is unset.
    """

    task: TaskName
    y: NDArray[Any]
    fractions: Sequence[float] = DEFAULT_FRACTIONS
    duplicates: DuplicateGroups | None = None
    scaffolds: NDArray[np.int64] | None = None
    fold_count: int | None = None

    @property
    def label_mask(self) -> NDArray[np.bool_]:
        return get_task_class(self.task).get_labelled_mask(self.y)


@dataclass(frozen=True, eq=False)
class SplitAssignment:
    """One assignment of items to the training, validation and test sets.

    Attributes:
        set_indices: `[item_count]`, each item's index in `SPLITS`, or -1 if it is in no set.
        name, note: Describe the split in reports, and in the dataset's notes.
        column: The table column that gave the split, if any.
        cuts: For a split by time, when the validation and test sets begin.
        split_index, split_count, is_cross_validation: As in `Dataset`. `Splitter.select_split` sets them.
    """

    set_indices: NDArray[np.int64]
    name: str
    note: str
    column: str | None = None
    cuts: list[float] = field(default_factory=list)
    split_index: int = 0
    split_count: int = 1
    is_cross_validation: bool = False

    def get_dataset_fields(self) -> dict[str, Any]:
        """Return the arguments of `Dataset` that identify this split among the splitter's."""
        return {name: getattr(self, name) for name in ("split_index", "split_count", "is_cross_validation")}


class Splitter(ABC):
    """Assigns items to the training, validation and test sets.

    To offer a subclass as a value of `dataset.split`, list it in `SPLITTER_CLASSES`.

    Attributes:
        split_count: The number of splits for one seed: folds, or a benchmark's predefined splits.
        is_cross_validation: The test sets of the splits partition the labelled items.
        requirement: What `supports` checks, to complete an error message.
        unused_options: The `dataset` options that have no effect on the split.
    """

    split_count: int = 1
    is_cross_validation = False
    requirement = "another kind of dataset"
    unused_options: tuple[str, ...] = ()

    def __init__(self, items: SplitItems) -> None:
        self.items = items

    @classmethod
    def supports(cls, items: SplitItems) -> bool:
        """Return whether `items` has the attributes that this splitter needs."""
        return True

    @abstractmethod
    def get_split(self, split_index: int, seed: int) -> SplitAssignment:
        """Return split `split_index`, which is below `split_count`. `seed` determines every random draw."""

    def select_split(self, split_seed: int) -> SplitAssignment:
        """Return the split for `dataset.split_seed`. Consecutive values cover all splits of one seed."""
        seed, split_index = divmod(split_seed, self.split_count)
        return replace(
            self.get_split(split_index, seed),
            split_index=split_index,
            split_count=self.split_count,
            is_cross_validation=self.is_cross_validation,
        )


class RandomSplitter(Splitter):
    """Splits all items uniformly at random, ignoring their labels."""

    def get_split(self, split_index: int, seed: int) -> SplitAssignment:
        set_indices = split_randomly(len(self.items.y), self.items.fractions, seed)
        return SplitAssignment(set_indices, "random", "The split is random.")


class GroupingSplitter(Splitter):
    """Splits groups of duplicates instead of items. Without duplicates, each item is a group.

    Attributes:
        group_y: The label of each group.
    """

    def __init__(self, items: SplitItems) -> None:
        super().__init__(items)
        self.group_y, self._group_note = items.y, ""
        self._group_indices: NDArray[np.int64] | slice = slice(None)
        if (groups := items.duplicates) and (duplicate_count := groups.count_duplicates(items.label_mask)):
            self.group_y, self._group_indices = merge_groups(items.y, groups.group_ids)
            repeats = format_count(duplicate_count, "repeat")
            self._group_note = f" Rows with the same {groups.entity_name} stay together ({repeats})."

    def create_assignment(self, group_set_indices: NDArray[Any], name: str, note: str) -> SplitAssignment:
        """Give each labelled item the set of its group."""
        return SplitAssignment(self._expand_groups(group_set_indices), name, note + self._group_note)

    def _expand_groups(self, group_set_indices: NDArray[Any]) -> NDArray[np.int64]:
        return np.where(self.items.label_mask, group_set_indices[self._group_indices], np.int64(-1))


class StratifiedSplitter(GroupingSplitter):
    """Splits the labelled items at random within each stratum, keeping duplicates together."""

    def get_split(self, split_index: int, seed: int) -> SplitAssignment:
        set_indices = split_stratified(self.items.task, self.group_y, self.items.fractions, seed)
        note = "The split is random, and stratified by the label."
        return self.create_assignment(set_indices, "stratified random", note)


class KFoldSplitter(GroupingSplitter):
    """Tests on one of `items.fold_count` stratified folds, and validates on a tenth of the others.

    The folds do not depend on the seed, so any `split_count` consecutive seeds test each item once.
    """

    DEFAULT_FOLD_COUNT, VAL_FRACTION = 10, 0.1
    is_cross_validation = True
    unused_options = ("shares",)

    def __init__(self, items: SplitItems) -> None:
        super().__init__(items)
        self.split_count = fold_count = items.fold_count or self.DEFAULT_FOLD_COUNT
        group_count = int(get_task_class(items.task).get_labelled_mask(self.group_y).sum())
        if group_count < fold_count:
            raise InputError(
                f"dataset.folds={fold_count} exceeds the number of distinct labelled items, {group_count}."
            )
        self._set_indices = split_into_folds(items.task, self.group_y, fold_count, self.VAL_FRACTION)
        # A plan loads one split only, and must fail if a later run could not be scored.
        for fold_index, set_indices in enumerate(self._set_indices):
            if errors := find_split_errors(items.task, items.y, self._expand_groups(set_indices)):
                raise InputError(f"dataset.folds={fold_count} fails in fold {fold_index}. {errors[0]}")

    def get_split(self, split_index: int, seed: int) -> SplitAssignment:
        note = (
            f"The split is stratified {self.split_count}-fold cross-validation. One fold is the test set, "
            f"and {self.VAL_FRACTION:.0%} of the others are the validation set."
        )
        return self.create_assignment(self._set_indices[split_index], "kfold", note)


class PerClassSplitter(GroupingSplitter):
    """Draws a fixed number of training and validation items from each class, as in Shchur et al. (2018)."""

    TRAIN_COUNT, VAL_COUNT = 20, 30
    requirement = "a binary or multiclass label on each item that is split"
    unused_options = ("shares",)

    @classmethod
    def supports(cls, items: SplitItems) -> bool:
        # All links have the same label.
        return get_task_class(items.task).label_kind == "class" and items.task != "link_prediction"

    def get_split(self, split_index: int, seed: int) -> SplitAssignment:
        task, y, train_count, val_count = self.items.task, self.group_y, self.TRAIN_COUNT, self.VAL_COUNT
        class_sizes = np.unique(y[get_task_class(task).get_labelled_mask(y)], return_counts=True)[1]
        if (smallest_size := min(class_sizes, default=0)) <= train_count + val_count:
            raise InputError(
                f"dataset.split=per_class needs more than {train_count + val_count} labelled items in each "
                f"class, and the smallest class has {smallest_size}. Use dataset.split=kfold."
            )
        note = f"Each class has {train_count} training and {val_count} validation items, drawn at random."
        return self.create_assignment(
            split_per_class(task, y, train_count, val_count, seed), "per_class", note
        )


class ScaffoldSplitter(Splitter):
    """Splits molecules so that no Bemis-Murcko scaffold is in two sets."""

    name = "scaffold"
    requirement = "molecules that are given as SMILES"

    @classmethod
    def supports(cls, items: SplitItems) -> bool:
        return items.scaffolds is not None

    def get_split(self, split_index: int, seed: int) -> SplitAssignment:
        scaffolds = self.items.scaffolds
        assert scaffolds is not None
        set_indices = np.full(len(scaffolds), -1)
        set_indices[scaffolds >= 0] = self._split_scaffolds(scaffolds[scaffolds >= 0].tolist(), seed)
        return SplitAssignment(set_indices, self.name, "No scaffold is in two splits.")

    def _split_scaffolds(self, scaffolds: list[int], seed: int) -> NDArray[np.int64]:
        return split_by_group(scaffolds, self.items.fractions, seed)


class DeterministicScaffoldSplitter(ScaffoldSplitter):
    """Holds out the rarest scaffolds, as in MoleculeNet (Wu et al. 2018)."""

    name = "deterministic_scaffold"

    def _split_scaffolds(self, scaffolds: list[int], seed: int) -> NDArray[np.int64]:
        if seed:
            raise InputError(f"dataset.split_seed has no effect with dataset.split={self.name}.")
        return split_by_group_size(scaffolds, self.items.fractions)


class PredefinedSplitter(Splitter):
    """Returns the splits that a dataset ships with. Seed s selects split s modulo `split_count`.

    Args:
        masks: The training, validation and test masks, each `[item_count, split_count]` or `[item_count, 1]`.
    """

    def __init__(self, items: SplitItems, masks: Sequence[NDArray[np.bool_]]) -> None:
        super().__init__(items)
        self._masks, self.split_count = masks, max(mask.shape[1] for mask in masks)

    def get_split(self, split_index: int, seed: int) -> SplitAssignment:
        masks = np.stack([mask[:, split_index % mask.shape[1]] for mask in self._masks])
        if (masks.sum(0) > 1).any():
            raise InputError("dataset.source has nodes or graphs that are in two splits.")
        set_indices = np.where(masks.any(0), masks.argmax(0), -1)
        return SplitAssignment(set_indices, "given", "The split is the dataset's own.")


class HoldoutSplitter(Splitter):
    """Keeps a predefined test set, and draws the validation set from the predefined training set."""

    def __init__(
        self, items: SplitItems, train_mask: NDArray[np.bool_], test_mask: NDArray[np.bool_]
    ) -> None:
        super().__init__(items)
        self._train_mask, self._test_mask = train_mask, test_mask

    def get_split(self, split_index: int, seed: int) -> SplitAssignment:
        drawn = split_randomly(len(self._train_mask), (0.8, 0.2), seed).clip(max=1)
        note = "The test set is the dataset's own. A random fifth of its training set is the validation set."
        return SplitAssignment(
            np.where(self._test_mask, 2, np.where(self._train_mask, drawn, -1)), "given", note
        )


# The values of `dataset.split` for every dataset, if the class `supports` its items.
SPLITTER_CLASSES: dict[str, type[Splitter]] = {
    "kfold": KFoldSplitter,
    "per_class": PerClassSplitter,
    "scaffold": ScaffoldSplitter,
    "deterministic_scaffold": DeterministicScaffoldSplitter,
}
SplitterFactory = Callable[[SplitItems], Splitter]


def get_splitter_factories(items: SplitItems) -> dict[str, SplitterFactory]:
    """Return the registered splitters that support `items`, by their value of `dataset.split`."""
    return {option: cls for option, cls in SPLITTER_CLASSES.items() if cls.supports(items)}


def validate_fold_option(option: str | None, fold_count: int | None) -> None:
    """Raise an `InputError` if `dataset.folds` is set, and `dataset.split=option` has no folds."""
    if fold_count is not None and not SPLITTER_CLASSES.get(option or "", Splitter).is_cross_validation:
        raise InputError("dataset.folds has no effect without dataset.split=kfold.")


def create_splitter(option: str, items: SplitItems, presets: Mapping[str, SplitterFactory]) -> Splitter:
    """Create the splitter for `dataset.split=option`. `presets` are the values that the dataset defines."""
    factories = {**presets, **get_splitter_factories(items)}
    if option not in factories and option in SPLITTER_CLASSES:
        raise InputError(f"dataset.split={option} needs {SPLITTER_CLASSES[option].requirement}.")
    if option not in factories:
        raise InputError(f"dataset.split must be {' or '.join(map(repr, factories))}, not {option!r}.")
    validate_fold_option(option, items.fold_count)
    return factories[option](items)
