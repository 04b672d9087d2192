"""The benchmark entry point, and its baselines, which must compute the same function as the models."""

import argparse
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from benchmarks.__main__ import SUBCOMMANDS
from benchmarks.baselines.egnn import BaselineEGNN, build_edge_tensors
from benchmarks.baselines.hetero_gat import HeteroGAT, group_edges
from benchmarks.baselines.models import BaselineModel, collate_batch
from benchmarks.baselines.molecules import BaselineMoleculeEGNN
from benchmarks.baselines.molecules import collate_batch as collate_molecules
from benchmarks.cases import CASES
from benchmarks.programs import resolve_builder
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from gnn_runner.nn import EGNNA, EGNNC, GAT, GCN, MLP, RGAT, Chebyshev, GraphHead, Sage, TableHead
from tests.graphs import make_random_edges

BENCHMARK_DIRECTORY = Path(__file__).parents[1] / "scripts" / "benchmarks"


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
@pytest.mark.parametrize(
    ("attention", "layout"), [(False, "csr"), (False, "coo"), (True, "coo"), (True, "dense")]
)
def test_egnn_baseline_matches_model(attention, layout):
    edge_index, x = make_random_edges(30, 50), torch.randn(30, 5)
    model = (EGNNA if attention else EGNNC)(5, 3, directed=True)
    baseline = BaselineEGNN(5, 3, build_edge_tensors(edge_index, 30, layout), attention).eval()
    for layer_index, layer in enumerate(model.layers):
        baseline.weights[layer_index] = layer.weight
        if attention:
            baseline.att[layer_index] = layer.att.T.detach()
    torch.testing.assert_close(baseline(x.to_sparse_csr()), model(x, edge_index))


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
@pytest.mark.parametrize("attention", [False, True])
def test_molecule_baseline_matches_model(attention):
    batch = torch.arange(3).repeat_interleave(6)
    edge_index = torch.cat([make_random_edges(6, 10, seed) + 6 * seed for seed in range(3)], 1)
    x, edge_attr = torch.randn(18, 5), torch.rand(30, 4) * (torch.rand(30, 4) < 0.5)
    network = (EGNNA if attention else EGNNC)(5, 16, 4, hidden=16, pooled=True, self_loops="used")
    model, baseline = GraphHead(network, 64, 2), BaselineMoleculeEGNN(5, 4, 2, attention)
    for layer, linear in zip(
        [*network.layers, model.read_out], [*baseline.linears, baseline.read_out], strict=True
    ):
        linear.weight.data = layer.weight.data.T
    for layer, scorer in zip(network.layers, baseline.scorers, strict=False):
        scorer.weight = layer.att
    baseline.read_out.bias = model.read_out.bias
    molecules = collate_molecules(
        Data(x, edge_index, edge_attr, torch.zeros(3), batch=batch), torch.arange(3)
    )
    torch.testing.assert_close(baseline(molecules), model(x, edge_index, edge_attr=edge_attr, batch=batch))


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
@pytest.mark.parametrize("network", [MLP, GCN, Chebyshev, Sage, GAT, RGAT, EGNNC])
@pytest.mark.parametrize("level", ["node", "graph", "row"])
def test_pyg_baseline_matches_model(network, level):
    edge_index = torch.cat([make_random_edges(6, 10, seed) + 6 * seed for seed in range(3)], 1)
    edge_index = to_undirected(remove_self_loops(edge_index)[0])
    graph = Data(
        torch.randn(18, 5), edge_index, y=torch.zeros(18), batch=torch.arange(3).repeat_interleave(6)
    )
    graph.ends, graph.row_attr = torch.randint(18, (2, 18)), torch.randn(18, 4)
    model, rows, keyword_inputs = network(5, 7), torch.arange(3), {}
    if network is RGAT:
        for layer in model.layers:
            layer.att.data.copy_(layer.att[:, :1].clone())
    if level == "graph":
        model, keyword_inputs = GraphHead(model, 7, 2), {"batch": graph.batch}
    elif level == "row":
        model = TableHead(model, 7, 2, in_channels=5, row_dim=4, ends=2, hidden=9)
        keyword_inputs = {"rows": model.prepare(graph.x, graph.ends, graph.row_attr)}
    baseline = BaselineModel(model)(collate_batch(model, level, graph, rows))
    torch.testing.assert_close(baseline, model(graph.x, edge_index, **keyword_inputs)[rows])


def test_hetero_gat_baseline_matches_rgat():
    relations = ["first", "second", "third"]
    graph = Data(torch.randn(12, 5), make_random_edges(12, 50), edge_type=torch.arange(50) % 3)
    edges = group_edges(graph, relations)
    model, baseline = RGAT(5, 1, relations=relations), HeteroGAT(5, 1, list(edges)).eval()
    for layer, hetero_conv in zip(model.layers, baseline.layers, strict=True):
        for index, key in enumerate(edges):
            conv = hetero_conv.convs[key]
            conv.lin.weight.data = layer.weight.data[:, index].flatten(1).T
            conv.att_dst.data, conv.att_src.data = layer.att.data[:, index].split(1)
    torch.testing.assert_close(baseline(graph.x, edges), model(graph.x, graph.edge_index, graph.edge_type))


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_subcommand_parses_its_default_options(subcommand):
    module, parser = importlib.import_module(f"benchmarks.{subcommand}"), argparse.ArgumentParser()
    module.add_arguments(parser)
    assert vars(parser.parse_args([])) and callable(module.run_benchmark)


def test_every_baseline_accepts_its_arguments():
    for case in CASES.values():
        for baseline in case.baselines.values():
            signature = inspect.signature(resolve_builder(baseline))
            assert signature.bind(None, **baseline.arguments).arguments["dataset"] is None


@pytest.mark.slow
def test_epoch_benchmark_runs_model_and_baseline_in_child_processes(tmp_path):
    options = ["--nodes", "80", "--edges", "200", "--rounds", "2", "--round-seconds", "0"]
    command = [sys.executable, BENCHMARK_DIRECTORY, "epoch", "gat_generated", *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ") for line in result.stdout.splitlines()[2:]]
    assert [row[1] for row in rows] == ["gnn-run", "PyG"]
    assert rows[0][4] == "1.00×" and all(float(row[3].replace(",", "")) > 0 for row in rows)
