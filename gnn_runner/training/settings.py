"""The options under `trainer.`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gnn_runner.errors import InputError

Count = Annotated[int, Field(ge=1)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
# A fanout of -1 takes all neighbors, as in PyG.
Fanout = Count | Literal[-1]
MonitoredQuantity = Literal["loss", "metric", "either"]
SelectionCriterion = Literal["loss", "metric", "both"]


class BaseConfig(BaseModel):
    """Base class of immutable configs that reject unknown keys and values of the wrong type."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False)


class TrainerSettings(BaseConfig):
    """Holds the validated options of `fit`. `docs/training.md` describes each."""

    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: PositiveFloat = 0.005
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 5e-4
    decayed: Literal["all", "weights", "first_layer"] = "all"
    gradient_clip_norm: PositiveFloat | None = None
    scheduler: Literal["constant", "cosine", "exponential", "step", "plateau"] = "constant"
    warmup_epochs: Annotated[int, Field(ge=0)] = 0
    min_lr: NonNegativeFloat = 0.0
    scheduler_epochs: Count = 50
    scheduler_factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    class_weights: bool = False
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    consistency_weight: NonNegativeFloat = 0.0
    consistency_samples: Count = 2
    consistency_temperature: PositiveFloat = 0.5
    init_from: Annotated[str, Field(min_length=1)] | None = None
    # Composition sets it to the digest of the weights of `init_from`, which it replaces in a run's identity.
    init_digest: str | None = Field(default=None, exclude_if=lambda digest: digest is None)
    graphs_per_step: Count | Literal["auto"] = "auto"
    batch_size: Count | None = Field(default=None, exclude_if=lambda size: size is None)
    fanout: Fanout | list[Fanout] | None = Field(default=None, exclude_if=lambda fanout: fanout is None)
    max_epochs: Count = 1000
    patience: Count = 100
    metric: str = "auto"
    watch: MonitoredQuantity = "loss"
    keep: SelectionCriterion = "loss"
    count_ties: bool = False
    score_test: bool = True
    kernels: bool | Literal["triton"] = True
    prune: bool = True
    sparse_inputs: bool = True
    device: str = "auto"
    threads: Count | Literal["auto"] = "auto"
    checkpoint_seconds: NonNegativeFloat = 5.0

    @model_validator(mode="before")
    @classmethod
    def _resolve_criteria(cls, values: Any) -> Any:
        """Replace `auto` in `watch` and `keep` with `metric` if `metric` is set, and else with `loss`."""
        if not isinstance(values, dict):
            return values
        criterion = "loss" if values.get("metric", "auto") == "auto" else "metric"
        return values | {key: criterion for key in ("watch", "keep") if values.get(key, "auto") == "auto"}

    @property
    def is_sampled(self) -> bool:
        return self.batch_size is not None or self.fanout is not None

    @property
    def uses_consistency(self) -> bool:
        return self.consistency_weight > 0

    @property
    def forward_pass_count(self) -> int:
        """The number of forward passes per training batch."""
        return self.consistency_samples if self.uses_consistency else 1

    @property
    def uses_min_lr(self) -> bool:
        return self.warmup_epochs > 0 or self.scheduler not in ("constant", "step")

    @property
    def schedule_depends_on_max_epochs(self) -> bool:
        return self.scheduler in ("cosine", "exponential")

    def validate_schedule(self) -> None:
        """Raise `InputError` if `min_lr` conflicts with `lr` or `scheduler`."""
        if self.uses_min_lr and self.min_lr > self.lr:
            raise InputError(f"trainer.min_lr={self.min_lr} must not exceed trainer.lr={self.lr}.")
        if self.scheduler == "exponential" and not self.min_lr:
            raise InputError("trainer.scheduler=exponential decays to trainer.min_lr, which must be above 0.")
