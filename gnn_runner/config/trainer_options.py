"""Detection of `trainer` keys that the values of other `trainer` keys disable."""

from collections.abc import Collection

from gnn_runner.training.settings import TrainerSettings


def find_unused_trainer_keys(settings: TrainerSettings, swept_keys: Collection[str] = ()) -> dict[str, str]:
    """Map each `trainer` key that has no effect to the values that disable it.

    Keys that another value of one of `swept_keys` could enable are omitted.
    """
    # Whether the rule applies, the options that its condition reads, and the options that it disables.
    rules = (
        (settings.weight_decay == 0, ["weight_decay"], ["decayed"]),
        (settings.optimizer != "sgd", ["optimizer"], ["momentum"]),
        (
            settings.scheduler not in ("step", "plateau"),
            ["scheduler"],
            ["scheduler_epochs", "scheduler_factor"],
        ),
        (not settings.uses_min_lr, ["scheduler", "warmup_epochs"], ["min_lr"]),
        (
            not settings.uses_consistency,
            ["consistency_weight"],
            ["consistency_samples", "consistency_temperature"],
        ),
    )
    causes = {"trainer.init_digest": "trainer.init_from, from whose weights it is computed"}
    for applies, conditions, unused_names in rules:
        if applies and not any(f"trainer.{name}" in swept_keys for name in conditions):
            values = (f"trainer.{name}={getattr(settings, name)}".removesuffix(".0") for name in conditions)
            causes |= dict.fromkeys((f"trainer.{name}" for name in unused_names), " ".join(values))
    return causes
