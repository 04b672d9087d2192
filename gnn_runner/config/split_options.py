"""The defaults of `dataset.split`, `dataset.folds` and `dataset.split_seed`, which depend on each other."""

from collections.abc import Mapping
from typing import Any

SPLIT_OPTIONS = ("split", "folds", "split_seed")
# `KFoldSplitter` has the same default. Here it makes a null and an explicit 10 the same run.
DEFAULT_FOLD_COUNT = 10
# These protocols report a mean over splits, so by default each seed has its own split.
PER_SEED_SPLITS = ("kfold", "per_class")


def resolve_split_options(dataset: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config section `dataset` with the defaults that follow from its `split`.

    Null split options of a built-in loader are removed, so that they are not part of a run's identity.
    Planning resolves a remaining `split_seed: auto`, because that depends on the data.
    """
    options, split = dict(dataset), dataset.get("split")
    if split == "kfold" and options.get("folds", 0) is None:
        options["folds"] = DEFAULT_FOLD_COUNT
    if split in PER_SEED_SPLITS and options.get("split_seed", 0) in (None, "auto"):
        options["split_seed"] = "seed"
    if not str(options.get("_target_")).startswith("gnn_runner."):
        return options
    if split == "deterministic_scaffold" and options.get("split_seed") in ("seed", "auto"):
        options["split_seed"] = None
    return {key: value for key, value in options.items() if value is not None or key not in SPLIT_OPTIONS}
