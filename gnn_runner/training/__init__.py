"""The training loop, estimators, checkpoints, loggers and saved models."""
