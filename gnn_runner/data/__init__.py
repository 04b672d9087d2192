"""Datasets: their loaders, splits and preprocessing."""
