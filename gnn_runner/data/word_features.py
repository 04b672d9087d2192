"""The bag-of-words features of the citation graphs."""

import numpy as np
import torch
from torch import Tensor

from gnn_runner.data.cache import Arrays


def build_word_matrix(arrays: Arrays, normalize: bool) -> Tensor:
    """Build the dense matrix of a parser's `feature_*` arrays. With `normalize`, its rows sum to 1."""
    rows, columns = arrays["feature_index"]
    values = arrays["feature_values"]
    x = np.zeros(arrays["feature_shape"], dtype=np.float32)
    x[rows, columns] = values / np.bincount(rows, values)[rows] if normalize else values
    return torch.from_numpy(x)
