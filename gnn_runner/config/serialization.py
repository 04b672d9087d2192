"""Serialization of resolved configs."""

import json
from typing import Any

from omegaconf import OmegaConf


def serialize_config(config: dict[str, Any]) -> bytes:
    """Serialize a resolved config as YAML that Hydra reads back unchanged."""
    # Escapes interpolations. The backslash is doubled for JSON.
    return OmegaConf.to_yaml(json.loads(json.dumps(config).replace("${", "\\\\${"))).encode()
