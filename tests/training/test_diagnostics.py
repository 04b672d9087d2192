import numpy as np
import pytest
import torch

from gnn_runner.data.demo import load_demo
from gnn_runner.nn import EGNNC, GCN
from gnn_runner.training.loop import fit
from gnn_runner.training.settings import TrainerSettings


@pytest.mark.parametrize("network", [GCN, EGNNC])
def test_diagnostics_match_last_layer_input_and_test_confusion(network):
    dataset = load_demo()
    (graph,) = dataset.graphs
    model, edges = (GCN(16, 4), ()) if network is GCN else (EGNNC(16, 4, 3, hidden=4), (graph.edge_attr,))
    arrays = fit(model, dataset, TrainerSettings(max_epochs=5, device="cpu")).diagnostics
    with torch.no_grad():
        hidden = model.layers[0](graph.x, graph.edge_index, *edges)
        hidden = hidden.relu() if network is GCN else hidden
        predicted = model(graph.x, graph.edge_index, *edges).argmax(1)
    expected = np.zeros((4, 4), int)
    np.add.at(expected, (graph.y[graph.test_mask], predicted[graph.test_mask]), 1)
    assert (arrays["confusion"] == expected).all()

    centered = (hidden - hidden.mean(0)) / (hidden - hidden.mean(0)).abs().max()
    distances, nodes = torch.cdist(torch.from_numpy(arrays["hidden"]).float(), centered).min(1)
    assert distances.max() < 0.005 and (graph.y[nodes].numpy() == arrays["labels"]).all()
    assert sorted(nodes[arrays["edges"].astype(int)].T.tolist()) == sorted(graph.edge_index.T.tolist())
