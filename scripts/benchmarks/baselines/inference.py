"""`predict` and `explain` as a minimal script with DuckDB and PyG.

It does not validate its input. Its GAT is untrained, which does not affect the run time.
"""

import sys
from pathlib import Path

import duckdb
import numpy as np
import torch
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GATConv, Sequential
from torch_geometric.utils import k_hop_subgraph

EDGE_AGGREGATES = (
    "count(*), sum(amount), avg(amount), max(amount), count_if(kind = 'card'), count_if(kind = 'wire')"
)


def query_tensor(query: str) -> torch.Tensor:
    return torch.from_numpy(
        np.stack([np.ma.filled(c, 0) for c in duckdb.execute(query).fetchnumpy().values()])
    )


def main(subcommand: str, directory: Path, node_id: str) -> None:
    for name in ("nodes", "edges"):
        duckdb.read_csv(str(directory / f"{name}.csv")).to_table(name)
    x = query_tensor(
        f"""SELECT age, sent.* EXCLUDE source, received.* EXCLUDE target FROM nodes
        LEFT JOIN (SELECT source, {EDGE_AGGREGATES} FROM edges GROUP BY ALL) sent ON id = source
        LEFT JOIN (SELECT target, {EDGE_AGGREGATES} FROM edges GROUP BY ALL) received ON id = target
        ORDER BY nodes.rowid"""
    ).T.float()
    x = (x - x.mean(0)) / x.std(0)
    edge_index = query_tensor(
        "SELECT a.rowid, b.rowid FROM edges JOIN nodes a ON a.id = source JOIN nodes b ON b.id = target"
    )
    edge_index = torch.cat([edge_index, edge_index.flip(0)], 1)
    first, last = ((GATConv(*shape), "x, edge_index -> x") for shape in ((x.shape[1], 8, 8), (64, 1)))
    model = Sequential("x, edge_index", [first, torch.nn.ELU(), last]).eval()
    if subcommand == "predict":
        with torch.no_grad():
            scores = model(x, edge_index).sigmoid()
    else:
        ((node_index,),) = duckdb.execute("SELECT rowid FROM nodes WHERE id = ?", [node_id]).fetchall()
        subset, edge_index, index, _ = k_hop_subgraph(node_index, 2, edge_index, relabel_nodes=True)
        task = {"mode": "binary_classification", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(model, GNNExplainer(), "model", task, edge_mask_type="object")
        scores = explainer(x[subset], edge_index, index=index).edge_mask
    np.savetxt(directory / "baseline.csv", scores.numpy())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
