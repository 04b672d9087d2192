"""The schema of a resolved config, and its validation."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, field_serializer, model_validator

from gnn_runner.config.limits import validate_limits
from gnn_runner.config.recipes import RecipeInfo
from gnn_runner.config.split_options import resolve_split_options
from gnn_runner.distributed.environment import is_distributed
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.runs.identity import ANNOTATION_KEYS, flatten_config
from gnn_runner.runs.names import DisplayNames, get_display_names
from gnn_runner.runs.provenance import Provenance
from gnn_runner.training.settings import BaseConfig, Count, TrainerSettings

MAX_RUNS = 100_000
# NumPy's generator takes 32-bit seeds, and `seed + runs` has to stay below that.
MAX_SEED = 2**32 - MAX_RUNS
MAX_LABEL_LENGTH = 100
BASELINE_TARGET_PREFIXES = ("gnn_runner.training.trees.", "gnn_runner.training.link_heuristics.")
# Tree ensembles have no epochs, so they read no other `trainer` key and no `readout` key.
TREE_TRAINER_KEYS = ("metric", "score_test", "threads")
RESERVED_SBATCH_OPTIONS = (
    *("job-name", "array", "output", "error", "signal", "clusters", "chdir", "nodes"),
    *("partition", "time", "cpus-per-task", "gpus-per-node", "mem"),
)

Gigabytes = Annotated[float, Field(gt=0)]
# A line break would end a line of the batch script.
SbatchText = Annotated[str, Field(pattern=r"^[^\r\n]+$")]


def _convert_number(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _parse_tags(value: Any) -> Any:
    """Convert `a,b` or `[a,b]` to a list of distinct tags."""
    if isinstance(value := _convert_number(value), str):
        value = [tag.strip(" '\"") for tag in value.removeprefix("[").removesuffix("]").split(",")]
    if not isinstance(value, list):
        return value
    tags = list(map(_convert_number, value))
    return [tag for index, tag in enumerate(tags) if tag != "" and tag not in tags[:index]]


class TargetConfig(BaseConfig):
    """A `_target_` and its arguments, which are all keys that are not declared as fields."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    target: str = Field(alias="_target_")

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class _NamedConfig(BaseConfig):
    name: str


class ComponentConfig(TargetConfig, _NamedConfig):
    """A `_target_` and its arguments, with the name of their config file."""

    model_config = TargetConfig.model_config


class DatasetConfig(ComponentConfig):
    """A dataset loader and its arguments."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_split_options(cls, values: Any) -> Any:
        return resolve_split_options(values) if isinstance(values, Mapping) else values

    def resolve_split_seed(self, seed: int) -> "DatasetConfig":
        """Return the config for one run, in which `split_seed: seed` is replaced by the value of `seed`."""
        if self.arguments.get("split_seed") == "auto":
            return self.model_copy(update={"split_seed": 0})
        return (
            self.model_copy(update={"split_seed": seed})
            if self.arguments.get("split_seed") == "seed"
            else self
        )


class ReadoutConfig(BaseConfig):
    """The head that maps node embeddings to predictions.

    Args:
        pooling: The aggregation over a graph's nodes, for graph-level labels.
        width: The number of output channels of the encoder.
        hidden: The width of the head's hidden layer, for labels on graphs or on the rows of a table.
        decoder: How link prediction scores a pair of embeddings.
        ensemble: For graph-level labels, the number of models whose outputs are averaged.
    """

    pooling: Literal["max", "mean", "sum", "scaled_sum"] | None = None
    width: Count = 64
    hidden: Count | None = None
    decoder: Literal["dot", "mlp"] | None = Field(default=None, exclude_if=lambda decoder: decoder is None)
    ensemble: Count = Field(default=1, exclude_if=lambda member_count: member_count == 1)


class ModelConfig(ComponentConfig):
    """A model class and its arguments. `symmetrize` adds the reverse of each edge to its input graph."""

    symmetrize: bool = True

    @property
    def is_trees(self) -> bool:
        return self.target.startswith(BASELINE_TARGET_PREFIXES)


class LoggerConfig(TargetConfig):
    """A subclass of `RunLogger` and its arguments."""


class LocalExecutorConfig(BaseConfig):
    """Worker processes on this machine."""

    kind: Literal["local"]
    workers: Count | Literal["auto"] = "auto"
    memory_gb: Gigabytes | None = None


class SlurmExecutorConfig(BaseConfig):
    """A SLURM job array. `minutes`, `cpus`, `gpus` and `memory_gb` apply to each array task."""

    kind: Literal["slurm"]
    partition: SbatchText | None
    # SLURM may send the time-limit signal 90 seconds before the limit.
    minutes: Annotated[int, Field(ge=2)]
    cpus: Count
    gpus: Annotated[int, Field(ge=0)]
    memory_gb: Gigabytes | None
    workers: Count | Literal["auto"]
    runs_per_task: Count | Literal["auto"]
    max_tasks: Count
    wait: bool
    sbatch: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], SbatchText | int | Literal[True]]


class ExperimentConfig(BaseConfig):
    """One configuration, to be run with the seeds `seed` to `seed + runs - 1`.

    If `name` or `tags` is None, an existing run keeps its stored value. An empty value removes that.
    """

    seed: Annotated[int, Field(ge=0, le=MAX_SEED)]
    runs: Annotated[int, Field(ge=1, le=MAX_RUNS)]
    out: Annotated[str, Field(min_length=1), BeforeValidator(_convert_number)]
    name: Annotated[str | None, BeforeValidator(_convert_number)] = None
    tags: Annotated[list[str] | None, BeforeValidator(_parse_tags)] = None
    dataset: DatasetConfig
    model: ModelConfig
    readout: ReadoutConfig | None = Field(default=None, exclude_if=lambda readout: readout is None)
    trainer: TrainerSettings
    executor: Annotated[LocalExecutorConfig | SlurmExecutorConfig, Field(discriminator="kind")]
    logger: LoggerConfig | None = Field(default=None, exclude_if=lambda logger: logger is None)
    # Not fields, so that they are neither serialized nor part of a run's identity, and cannot be overridden.
    _recipe_info: RecipeInfo | None = None
    _provenance: Provenance = Provenance()

    @property
    def provenance(self) -> Provenance:
        """The command line and the git commit from which this config was composed."""
        return self._provenance

    @property
    def display_names(self) -> DisplayNames:
        """The names of the method, the model and the dataset."""
        return get_display_names(flatten_config(self.model_dump(include={"model", "dataset"})), self.name)

    def dump_without_annotations(self) -> dict[str, Any]:
        """Return the config without `ANNOTATION_KEYS`, whose import paths are not code of the run."""
        return self.model_dump(exclude=set(ANNOTATION_KEYS))

    @property
    def recipe_info(self) -> RecipeInfo | None:
        """The recipe that composition applied, or None for a complete config such as a saved one."""
        return self._recipe_info

    @field_serializer("trainer", mode="wrap")
    def _serialize_trainer(self, trainer: TrainerSettings, serialize: Any) -> dict[str, Any]:
        keys = TREE_TRAINER_KEYS if self.model.is_trees else TrainerSettings.model_fields
        return {key: value for key, value in serialize(trainer).items() if key in keys}


_SECTION_CLASSES: dict[str, type[BaseConfig]] = {
    "trainer": TrainerSettings,
    "readout": ReadoutConfig,
    "local": LocalExecutorConfig,
    "slurm": SlurmExecutorConfig,
}


def validate_config(
    config: Mapping[str, Any], recipe_info: RecipeInfo | None = None, provenance: Provenance | None = None
) -> ExperimentConfig:
    """Convert the resolved `config` to an `ExperimentConfig`, or raise an `InputError` that names the key."""
    with translate_validation_errors():
        experiment = ExperimentConfig.model_validate(config)
    experiment._recipe_info, experiment._provenance = recipe_info, provenance or Provenance()
    for key, label in [("name", experiment.name or ""), *(("tags", tag) for tag in experiment.tags or ())]:
        if len(label) > MAX_LABEL_LENGTH or not label.isprintable():
            raise InputError(f"{key} must be at most {MAX_LABEL_LENGTH} printable characters, not {label!r}.")
    validate_limits(experiment.model_dump())
    executor, trainer = experiment.executor, experiment.trainer
    for name in executor.sbatch if executor.kind == "slurm" else ():
        if name.replace("_", "-") in RESERVED_SBATCH_OPTIONS:
            raise InputError(
                f"executor.sbatch.{name} is reserved: gnn-run or another executor option sets it."
            )
    if "batch_size" in trainer.model_fields_set and not trainer.is_sampled:
        raise InputError("trainer.batch_size cannot be null. Omit trainer=sampled for full-batch training.")
    if is_distributed() and executor != LocalExecutorConfig(kind="local"):
        raise InputError("Under torchrun, all ranks execute each run together. Leave executor as it is.")
    if experiment.model.is_trees:
        tree_options = {key: getattr(trainer, key) for key in TREE_TRAINER_KEYS}
        return experiment.model_copy(update={"readout": None, "trainer": TrainerSettings(**tree_options)})
    trainer.validate_schedule()
    device = trainer.device
    if executor.kind == "slurm" and device != "auto" and (device == "cpu") == bool(executor.gpus):
        raise InputError(f"trainer.device={device} conflicts with executor.gpus={executor.gpus}.")
    return experiment


@contextmanager
def translate_validation_errors(section: str | None = None) -> Iterator[None]:
    """Convert a pydantic `ValidationError` to an `InputError` that names the first invalid key.

    Args:
        section: The config section whose arguments are validated, or None for the top level.
    """
    try:
        yield
    except ValidationError as error:
        raise InputError(_format_validation_error(error, section)) from None


def _format_validation_error(validation_error: ValidationError, section: str | None) -> str:
    def get_key_path(error: Mapping[str, Any]) -> list[str]:
        # Elements after a section's key are union branches or list indices.
        path = [*filter(None, [section]), *map(str, error["loc"])]
        # The discriminator `executor.kind` precedes an executor's key.
        return [path[0], *path[2:3]] if path[0] == "executor" else path[:2]

    first_error = validation_error.errors()[0]
    error_type, value = first_error["type"], first_error["input"]
    *parents, _ = key_path = get_key_path(first_error)
    key = ".".join(key_path)
    if error_type in ("extra_forbidden", "unexpected_keyword_argument") and section:
        return f"There is no option {key}. --cfg job lists the valid ones."
    if error_type == "extra_forbidden":
        section_class = _SECTION_CLASSES[str(first_error["loc"][-2])] if parents else ExperimentConfig
        valid_keys = (".".join([*parents, field]) for field in section_class.model_fields)
        return f"There is no option {key}. {suggest_names(key, valid_keys)}"
    if error_type.startswith("missing"):
        return f"The option {key} is missing."
    if error_type.startswith("union_tag"):
        return "executor.kind must be local or slurm. Select one with executor=NAME."
    if error_type in ("model_type", "model_attributes_type"):
        return f"{key} must name a config file of that group, not {value!r}."
    errors = [error for error in validation_error.errors() if get_key_path(error) == key_path]
    # For a union of a scalar and a list, report only the branch that matches the type of the input.
    errors = [
        error
        for error in errors
        if error["type"] != "list_type" and not (isinstance(value, list) and error["input"] is value)
    ] or errors
    expected = " or ".join(dict.fromkeys(error["msg"].removeprefix("Input should be ") for error in errors))
    actual = errors[0]["input"]
    hint = " In a search, write int(interval(a,b))." * (
        "integer" in expected and isinstance(actual, float) and actual.is_integer()
    )
    return f"{key} must be {expected}, not {actual!r}.{hint}"
