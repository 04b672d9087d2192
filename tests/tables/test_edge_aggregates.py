import numpy as np
import pytest
import torch

from gnn_runner.data.tables import edge_aggregates


@pytest.mark.parametrize("directed", [True, False])
def test_aggregates_match_reference_loop(monkeypatch, directed):
    monkeypatch.setattr(edge_aggregates, "ROW_CHUNK_SIZE", 7)
    edge_index, amounts, flags = torch.randint(5, (2, 30)), 50 * torch.randn(30), torch.rand(30) < 0.4
    amounts[::4] = torch.nan
    aggregator = edge_aggregates.EdgeAggregator(6, 1, 1, directed)
    for chunk in (slice(0, 11), slice(11, 30)):
        aggregator.add(edge_index[:, chunk], torch.stack([amounts, flags], 1)[chunk])

    def compute_expected(*masks):
        selected, flagged = (np.concatenate([values[mask] for mask in masks]) for values in (amounts, flags))
        present = np.arcsinh(selected[~np.isnan(selected)])
        statistics = (
            [np.arcsinh(np.nansum(selected)), present.mean(), present.max(), -present.min()]
            if len(present)
            else [0] * 4
        )
        return [np.log1p(len(selected)), *statistics, flagged.mean() if len(selected) else 0]

    edge_masks = [(edge_index[1] == node, edge_index[0] == node) for node in range(6)]
    expected = [
        compute_expected(incoming) + compute_expected(outgoing)
        if directed
        else compute_expected(incoming, outgoing)
        for incoming, outgoing in edge_masks
    ]
    np.testing.assert_allclose(aggregator.compute_aggregates(slice(0, 6)), expected, rtol=1e-4, atol=1e-5)
