"""A run's identity: its seed, and the fingerprints of its config, data and code."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnn_runner.storage import compute_digest

# These options select where and how a run executes, not what it computes.
EXECUTION_KEYS = ("executor", "trainer.device", "trainer.threads", "trainer.checkpoint_seconds")
# These options describe a run and select where it is logged.
ANNOTATION_KEYS = ("name", "tags", "logger")
# `trainer.init_digest` identifies the weights at the path `trainer.init_from`.
NON_IDENTIFYING_KEYS = ("seed", "runs", "out", "trainer.init_from", *EXECUTION_KEYS, *ANNOTATION_KEYS)


@dataclass(frozen=True)
class Fingerprints:
    """The digests that all seeds of an experiment share. `result.json` stores these field names."""

    settings: str
    data: str
    code: str

    @property
    def directory_name(self) -> str:
        """The name of the directory that holds the seeds' run directories."""
        return f"{self._directory_prefix}-{self.code[:8]}"

    def get_group_directory(self, output_directory: Path, dataset_name: str, model_name: str) -> Path:
        """Return the directory that holds the seeds' run directories."""
        parent = output_directory / _sanitize_name(dataset_name) / _sanitize_name(model_name)
        return parent / self.directory_name

    def find_stale_directories(self, run_directory: Path) -> list[Path]:
        """Find the directories whose runs differ from that in `run_directory` only in their code."""
        matches = run_directory.parent.parent.glob(f"{self._directory_prefix}-*/{run_directory.name}")
        return [path for path in matches if path != run_directory]

    @property
    def _directory_prefix(self) -> str:
        return compute_digest([self.settings.encode(), self.data.encode()])[:12]


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of the nested `config` by dotted key."""
    options: dict[str, Any] = {}
    for key, value in config.items():
        is_section = isinstance(value, Mapping) and value
        options |= flatten_config(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return options


def get_identifying_options(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options other than the seed that determine a run's result, by dotted key."""
    options = flatten_config({key: value for key, value in config.items() if key not in NON_IDENTIFYING_KEYS})
    return {key: value for key, value in options.items() if key not in NON_IDENTIFYING_KEYS}


def compute_config_fingerprint(config: Mapping[str, Any]) -> str:
    """Compute a digest of the identifying options, in which `0` and `0.0` are equal."""
    options = json.loads(json.dumps(get_identifying_options(config)), parse_float=_parse_number)
    return compute_digest([json.dumps(options, sort_keys=True).encode()])


def _parse_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name.replace(" (", "_").removesuffix(")"))
