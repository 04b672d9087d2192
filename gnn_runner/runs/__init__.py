"""The format and identity of a run directory."""
