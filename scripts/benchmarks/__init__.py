"""Benchmarks of gnn-run against baseline implementations. Run `python scripts/benchmarks --help`."""

# Installs the import hook that PyG needs. Every module here, also in a child process, imports this one first.
import gnn_runner  # noqa: F401
