"""Upper bounds on the sizes in a config, checked before anything is imported or allocated."""

from collections.abc import Mapping
from typing import Any

from gnn_runner.errors import InputError
from gnn_runner.runs.identity import flatten_config

MAX_VALUES = {
    **dict.fromkeys(("model.layers", "model.order", "model.propagation_steps", "model.args.K"), 1_024),
    **dict.fromkeys(("model.heads", "model.output_heads", "model.args.heads"), 1_024),
    **dict.fromkeys(("model.hidden", "readout.width", "readout.hidden"), 16_384),
    **dict.fromkeys(("trainer.threads", "executor.workers", "executor.cpus"), 1_024),
    **dict.fromkeys(("trainer.consistency_samples", "readout.ensemble"), 1_024),
    **dict.fromkeys(("model.trees", "model.leaves"), 100_000),
    **dict.fromkeys(("model.min_leaf", "trainer.batch_size"), 2**31 - 1),
}


def validate_limits(config: Mapping[str, Any]) -> None:
    """Raise `InputError` if a value exceeds `MAX_VALUES`. A custom model defines its own arguments."""
    is_built_in = config["model"]["_target_"].startswith("gnn_runner.")
    for key, value in flatten_config(config).items():
        if key in MAX_VALUES and (is_built_in or not key.startswith("model.")):
            for size in value if isinstance(value, list) else [value]:
                if isinstance(size, int) and size > MAX_VALUES[key]:
                    raise InputError(f"{key} must be at most {MAX_VALUES[key]:,}, not {size:,}.")


def format_size_options(config: Mapping[str, Any]) -> str:
    """Return the `key=value` pairs that determine the size of the model, for an error message."""
    options = flatten_config({section: config.get(section) for section in ("model", "readout")})
    pairs = [
        f"{key}={value}" for key, value in options.items() if key in MAX_VALUES and value not in (None, 0, 1)
    ]
    return " or ".join(pairs) or "the model's width or depth"
