import numpy as np
import pytest
import torch

from gnn_runner.errors import InputError
from gnn_runner.nn import GCN
from gnn_runner.nn.binning import BinnedLinearLayer
from tests.graphs import assert_same_with_gradients


def compute_dense_output(layer, x, bin_counts):
    """Sum a triangular basis function per knot, level and feature."""
    positions, terms = (1.702 * x).sigmoid().unsqueeze(2), []
    levels = layer.weight.unflatten(1, (x.shape[1], -1)).split([count + 1 for count in bin_counts])
    for count, weight in zip(bin_counts, levels, strict=True):
        basis = (1 - (positions * count - torch.arange(count + 1)).abs()).clamp(min=0)
        terms.append(torch.einsum("nfk,kfo->no", basis, weight) / count**0.25)
    return sum(terms) + layer.bias


@pytest.mark.parametrize("bin_counts", [[1], [16, 4, 1]])
def test_layer_matches_dense_formula(bin_counts):
    layer, x = BinnedLinearLayer(3, 5, bin_counts[0]), torch.randn(20, 3, requires_grad=True)
    inputs = [x, *layer.parameters()]
    assert_same_with_gradients(layer(x, ()), inputs, compute_dense_output(layer, x, bin_counts), inputs)


def test_extreme_and_missing_values_stay_in_their_rows():
    out = BinnedLinearLayer(1, 2, 10)(torch.tensor([[np.inf], [-np.inf], [np.nan], [0.0]]), ())
    assert out.isfinite().all(1).tolist() == [True, True, False, True]


def test_input_bins_require_input_projection():
    with pytest.raises(InputError, match=r"input_bins=8 requires model\.input_projection=true"):
        GCN(3, 2, input_bins=8)
