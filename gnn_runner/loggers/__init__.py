"""The interface through which runs are sent to an experiment tracker, and its implementations."""

from gnn_runner.loggers.base import RunInfo, RunLogger

__all__ = ["RunInfo", "RunLogger"]
