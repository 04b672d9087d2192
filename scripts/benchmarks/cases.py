"""The cases of the subcommand `epoch`. This module does not import torch."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Baseline(NamedTuple):
    """Name a function that takes a dataset and `arguments`, and returns a function that runs one epoch.

    Attributes:
        builder: `MODULE:FUNCTION`, in `benchmarks.baselines`.
    """

    builder: str
    arguments: Mapping[str, Any] = {}


class Case(NamedTuple):
    """Pair a gnn-run command with baseline implementations of the same model.

    Attributes:
        overrides: gnn-run's overrides, separated by spaces.
        baselines: The baselines by title.
        is_large: A baseline's epoch takes many seconds, so it runs on all cores and without a warm-up epoch.
        supports_cuda: The baselines run on the device of their dataset.
    """

    overrides: str
    baselines: Mapping[str, Baseline]
    is_large: bool = False
    supports_cuda: bool = False


def _create_citation_baseline(variant: str, output_heads: int = 1) -> Baseline:
    return Baseline("gat:build_citation_epoch", {"output_heads": output_heads, "variant": variant})


def _create_gat_case(dataset: str, output_heads: int) -> Case:
    variants = {"PyG example": "example", "PyG, sparse input": "sparse", "PyG, torch.compile": "compiled"}
    baselines = {title: _create_citation_baseline(name, output_heads) for title, name in variants.items()}
    return Case(f"model=gat dataset={dataset}", baselines, supports_cuda=True)


def _create_egnn_case(model: str, dataset: str, *layouts: str) -> Case:
    baselines = {
        f"PyTorch, {layout}": Baseline(
            "egnn:build_epoch", {"attention": model == "egnn_a", "layout": layout.lower()}
        )
        for layout in layouts
    }
    return Case(f"model={model} dataset={dataset}_directed", baselines)


def _create_pyg_case(overrides: str, builder: str, *, is_large: bool = False, **arguments: Any) -> Case:
    return Case(overrides, {"PyG": Baseline(builder, arguments)}, is_large)


def _create_grand_case(dataset: str, **arguments: Any) -> Case:
    baseline = Baseline("citation:build_grand_epoch", arguments)
    return Case(f"model=grand dataset={dataset}", {"PyTorch, CSR": baseline})


CASES = {
    "gat_cora": _create_gat_case("cora", 1),
    "gat_citeseer": _create_gat_case("citeseer", 1),
    "gat_pubmed": _create_gat_case("pubmed", 8),
    "gat_ppi": Case(
        "model=gat dataset=ppi",
        {
            "PyG": Baseline("gat:build_ppi_epoch"),
            "Matrix products only": Baseline("gat:build_ppi_matmul_epoch"),
        },
        is_large=True,
        supports_cuda=True,
    ),
    "gat_generated": Case(
        "model=gat dataset=generated model.dropout=0.6",
        {"PyG": _create_citation_baseline("dense")},
        is_large=True,
        supports_cuda=True,
    ),
    "gat_minesweeper": _create_pyg_case(
        "model=gat dataset=minesweeper", "residual_gat:build_residual_gat_epoch"
    ),
    "gatv2_cora": _create_pyg_case("model=gatv2 dataset=cora", "gatv2:build_cora_epoch"),
    "gatv2_tolokers": _create_pyg_case(
        "model=gatv2 dataset=tolokers", "gatv2:build_tolokers_epoch", is_large=True
    ),
    "geniepath_tolokers": _create_pyg_case(
        "model=geniepath dataset=tolokers", "geniepath:build_geniepath_epoch", is_large=True
    ),
    "rgat_yelpchi": _create_pyg_case(
        "model=rgat dataset=yelpchi recipe=none", "hetero_gat:build_hetero_gat_epoch", is_large=True
    ),
    "gcnii_cora": _create_pyg_case("model=gcnii dataset=cora", "citation:build_gcnii_epoch"),
    "appnp_cora": _create_pyg_case("model=appnp dataset=cora", "citation:build_appnp_epoch"),
    "grand_cora": _create_grand_case("cora"),
    "grand_pubmed": _create_grand_case(
        "pubmed", order=5, dropout_rates=(0.6, 0.8), batch_norm=True, lr=0.2, temperature=0.2
    ),
    **{
        f"egnn_c_{dataset}": _create_egnn_case("egnn_c", dataset, "CSR", "COO")
        for dataset in ("cora", "citeseer", "pubmed")
    },
    "egnn_a_cora": _create_egnn_case("egnn_a", "cora", "COO", "dense"),
    # Forming α¹ here takes a baseline more memory than most machines have.
    "egnn_a_pubmed": _create_egnn_case("egnn_a", "pubmed"),
    **{
        f"{model}_{dataset}": _create_pyg_case(
            f"model={model} dataset={dataset}", "molecules:build_epoch", attention=model == "egnn_a"
        )
        for model in ("egnn_c", "egnn_a")
        for dataset in ("lipophilicity", "tox21")
    },
    "gin_nci1": _create_pyg_case(
        "model=gin dataset=nci1", "gin:build_epoch", width=32, batch_size=128, edge_features=False
    ),
    **{
        f"{name}_lipophilicity": _create_pyg_case(
            f"model=gin dataset=lipophilicity model.edge_features={edge_features}",
            "gin:build_epoch",
            width=64,
            batch_size=32,
            edge_features=edge_features,
        )
        for name, edge_features in (("gin", False), ("gine", True))
    },
    **{
        f"links_{dataset}": _create_pyg_case(
            f"model=gcn dataset={dataset} dataset.task=link_prediction", "link_prediction:build_link_epoch"
        )
        for dataset in ("cora", "pubmed")
    },
}
