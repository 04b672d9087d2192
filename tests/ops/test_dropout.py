import pytest
import torch

from gnn_runner import ops
from tests.graphs import assert_same_with_gradients

SIZE = 400_000
# Five standard errors of a correlation.
CORRELATION_TOLERANCE = 5 / SIZE**0.5


def sample_keep_mask(rate=0.6):
    return ops.dropout(torch.ones(SIZE), rate) != 0


def compute_max_correlation(masks):
    matrix = torch.corrcoef(torch.stack(list(masks)).double())
    return float((matrix - torch.eye(len(matrix))).abs().max())


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.6, 0.99])
def test_dropout_rate_and_scale(rate):
    dropped = ops.dropout(torch.ones(SIZE), rate)
    assert (dropped == 0).double().mean() == pytest.approx(rate, abs=5 * (rate * (1 - rate) / SIZE) ** 0.5)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])


@pytest.mark.parametrize("width", [1, 8])
def test_heads_are_independent(width):
    copies = ops.multi_head_dropout(torch.ones(SIZE // width, width), 0.6, 8) != 0
    assert compute_max_correlation(head.flatten() for head in copies.unbind(1)) < CORRELATION_TOLERANCE
    # Pairs can look independent when larger groups are not.
    kept_head_distribution = torch.bincount(copies.sum(1).flatten(), minlength=9) / SIZE
    binomial = torch.distributions.Binomial(8, 0.4).log_prob(torch.arange(9.0)).exp()
    assert ((kept_head_distribution - binomial).abs() < 5 * (binomial / SIZE).sqrt()).all()


def test_epochs_are_independent():
    assert compute_max_correlation(sample_keep_mask() for _ in range(20)) < CORRELATION_TOLERANCE


def test_seeds_are_independent_and_reproducible():
    def sample_first_mask(seed):
        torch.manual_seed(seed)
        return sample_keep_mask()

    assert compute_max_correlation(map(sample_first_mask, range(20))) < CORRELATION_TOLERANCE
    assert torch.equal(sample_first_mask(3), sample_first_mask(3))


def test_masks_are_uncorrelated_at_every_lag():
    first, second = (
        torch.fft.rfft(m - m.mean()) for m in (sample_keep_mask().double(), sample_keep_mask().double())
    )
    for other, from_lag in ((first, 1), (second, 0)):
        correlation_by_lag = torch.fft.irfft(first * other.conj())[from_lag:] / (SIZE * 0.6 * 0.4)
        assert correlation_by_lag.abs().max() < 6 / SIZE**0.5


@pytest.mark.parametrize(("rows", "width"), [(0, 3), (1, 1), (5000, 1), (70, 37), (3, 5000)])
@pytest.mark.parametrize("copies", [1, 8, 19])
def test_kernel_mask_matches_reference(device, rows, width, copies):
    x = torch.randn(rows, width, requires_grad=True)
    torch.manual_seed(5)
    actual = ops.multi_head_dropout(x, 0.6, copies)
    torch.manual_seed(5)
    with ops.use_kernels(False):
        expected = ops.multi_head_dropout(x, 0.6, copies)
    assert torch.equal(actual, expected)
    assert_same_with_gradients(actual, [x], expected, [x])


@pytest.mark.parametrize("rate", [-0.1, 1])
def test_invalid_rate_raises(rate):
    with pytest.raises(ValueError, match="dropout rate"):
        ops.dropout(torch.ones(3), rate)


@pytest.mark.parametrize(("rows", "heads", "width"), [(0, 2, 3), (5, 8, 8), (150, 3, 17)])
def test_blockwise_dropout_matmul_matches_multi_head_dropout(device, monkeypatch, rows, heads, width):
    for name in ("CPU_BLOCK_SIZE", "GPU_BLOCK_SIZE"):
        monkeypatch.setattr(f"gnn_runner.ops.head_dropout.{name}", 1)
    inputs = torch.randn(rows, 6, requires_grad=True), torch.randn(6, heads, width, requires_grad=True)
    torch.manual_seed(1)
    product = ops.dropout_matmul(*inputs, 0.4)
    with ops.use_kernels(False):
        torch.manual_seed(1)
        expected = (ops.multi_head_dropout(inputs[0], 0.4, heads)[..., None] * inputs[1].transpose(0, 1)).sum(
            2
        )
    assert_same_with_gradients(product, inputs, expected, inputs)


@pytest.mark.parametrize("rates", [(0.3, 0), (0, 0.6), (0.3, 0.6)])
def test_spmm_fused_dropout_matches_separate_dropout(device, rates):
    graph = ops.CsrGraph.from_edge_index(torch.randint(9, (2, 30)), 9)
    inputs = torch.randn(30, 3, requires_grad=True), torch.randn(9, 3, 5, requires_grad=True)
    torch.manual_seed(1)
    total = ops.spmm(graph, *inputs, *rates)
    with ops.use_kernels(False):
        torch.manual_seed(1)
        expected = ops.spmm(graph, *map(ops.dropout, inputs, rates))
    assert_same_with_gradients(total, inputs, expected, inputs)
