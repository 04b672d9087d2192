"""Triton kernels for float32 tensors on a CUDA device. `docs/gpu.md` describes their test coverage."""
