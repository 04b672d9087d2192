"""Reads `model.json`, and migrates earlier formats to the current one."""

from pathlib import Path
from typing import Any

from gnn_runner.runs.directory import read_json

MODEL_FORMAT = 2


def read_model_metadata(path: Path) -> dict[str, Any]:
    """Return the content of the `model.json` at `path`, in the current format."""
    metadata = read_json(path, latest_format=MODEL_FORMAT)
    if metadata["format"] == 1:
        metadata |= {"format": 2, "weights_sha256": None}
        # Format 1 treated NULL and 36.0 as ordinary ids, and its predictions depend on that.
        if schema := metadata.get("preprocessing", {}).get("table"):
            schema["merge_float_ids"], schema["reading"]["missing_ids"] = False, "keep"
    return {"links": None, "member_count": 1} | metadata
