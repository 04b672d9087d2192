"""Hyperparameter search: the space, the stored study and the trial runner."""
