"""A pytest plugin that turns on Triton's interpreter where there is no GPU.

Triton reads the variable on import, and PyG imports it, so a directory's conftest.py would be too late.
"""

import os

import torch

os.environ["TRITON_INTERPRET"] = "0" if torch.cuda.is_available() else "1"
