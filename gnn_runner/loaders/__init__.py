"""Batches of model inputs, and the optimizer steps that an epoch consists of."""
