"""Backends that execute planned runs: local workers, SLURM and torchrun."""
