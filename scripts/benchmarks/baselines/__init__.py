"""Baseline implementations in plain PyTorch and PyG."""
