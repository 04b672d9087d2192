"""Assemble a model from an encoder and a head, and access the two parts of any model."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from gnn_runner.errors import InputError
from gnn_runner.nn.egnn.models import EGNNA, EGNNC
from gnn_runner.nn.encoder import Encoder, ModuleEncoder
from gnn_runner.nn.ensemble import Ensemble, get_members
from gnn_runner.nn.heads.base import Head
from gnn_runner.nn.heads.graph import GraphHead
from gnn_runner.nn.heads.link import LinkHead
from gnn_runner.nn.heads.node import NodeHead
from gnn_runner.nn.heads.table import TableHead
from gnn_runner.nn.models.basic import GCN, MLP, Chebyshev, Sage
from gnn_runner.nn.models.dmpnn import DMPNN
from gnn_runner.nn.models.gat import GAT, ConstGAT
from gnn_runner.nn.models.gatv2 import GATv2
from gnn_runner.nn.models.gcnii import GCNII
from gnn_runner.nn.models.gem import GEM
from gnn_runner.nn.models.geniepath import GeniePath
from gnn_runner.nn.models.gin import GIN
from gnn_runner.nn.models.graphconsis import GraphConsis
from gnn_runner.nn.models.propagation import APPNP, GRAND
from gnn_runner.nn.models.pyg import PyGNetwork
from gnn_runner.nn.models.rgat import RGAT
from gnn_runner.nn.models.semignn import SemiGNN

# model.json stores these keys, so a key never changes.
BUILT_IN_NETWORKS: dict[str, type[Encoder]] = {
    "gat": GAT,
    "const_gat": ConstGAT,
    "egnn_a": EGNNA,
    "egnn_c": EGNNC,
    "gcn": GCN,
    "chebyshev": Chebyshev,
    "sage": Sage,
    "mlp": MLP,
    "rgat": RGAT,
    "dmpnn": DMPNN,
    "gcnii": GCNII,
    "appnp": APPNP,
    "grand": GRAND,
    "gin": GIN,
    "gatv2": GATv2,
    "geniepath": GeniePath,
    "gem": GEM,
    "graphconsis": GraphConsis,
    "semignn": SemiGNN,
    "pyg": PyGNetwork,
}
HEAD_CLASSES: dict[str, type[Head]] = {
    "node": NodeHead,
    "graph": GraphHead,
    "row": TableHead,
    "link": LinkHead,
}


def build_model(
    network: str,
    arguments: Mapping[str, Any],
    pooling: Mapping[str, Any] | None = None,
    rows: Mapping[str, Any] | None = None,
    links: Mapping[str, Any] | None = None,
    member_count: int = 1,
) -> nn.Module:
    """Build a model from the fields of `model.json`.

    Args:
        network: A key of `BUILT_IN_NETWORKS`, or the import path of a custom class or factory.
        arguments: The constructor arguments of `network`, including the channel counts.
        pooling: For graph-level labels, the arguments of `GraphHead` other than `network` and `width`.
        rows: For labels on table rows, the same for `TableHead`.
        links: For link prediction, the same for `LinkHead`.
        member_count: If above 1, the result is an `Ensemble` of that many such models.
    """
    if member_count > 1:
        return Ensemble(build_model(network, arguments, pooling, rows, links) for _ in range(member_count))
    module = _instantiate_network(network, arguments)
    width = get_encoder(module).output_width or arguments["out_channels"]
    if links:
        return LinkHead(module, width, **links)
    if rows:
        return TableHead(module, width, **rows)
    return GraphHead(module, width, **pooling) if pooling else module


def _instantiate_network(network: str, arguments: Mapping[str, Any]) -> nn.Module:
    if network in BUILT_IN_NETWORKS:
        return BUILT_IN_NETWORKS[network](**arguments)
    from hydra.errors import InstantiationException
    from hydra.utils import instantiate

    try:
        return instantiate({"_target_": network, **arguments}, _convert_="all")
    except InstantiationException as error:
        raise (error.__cause__ or error) from None


def get_encoder(model: nn.Module) -> Encoder:
    """Return the part of `model` that computes node outputs, in an adapter if it is not an `Encoder`.

    Like `get_head`, it describes the first member of an ensemble.
    """
    model = get_members(model)[0]
    module = model.network if isinstance(model, Head) else model
    return module if isinstance(module, Encoder) else ModuleEncoder(module)


def get_head_class(level: str) -> type[Head]:
    """Return the head class for `Dataset.level`."""
    return HEAD_CLASSES[level]


def get_head(model: nn.Module, level: str) -> Head:
    """Return the head of `model`, which must match the label `level`. A bare encoder has a `NodeHead`."""
    model = get_members(model)[0]
    head, expected_class = model if isinstance(model, Head) else NodeHead(model), get_head_class(level)
    if not isinstance(head, expected_class):
        raise InputError(
            f"A dataset with level={level!r} requires a model with a {expected_class.__name__}, "
            f"not with a {type(head).__name__}."
        )
    return head


def get_first_layer(model: nn.Module) -> nn.Module:
    """Return the first child module that has parameters, descending into heads and module containers."""
    child = next((child for child in model.children() if list(child.parameters())), None)
    if child is None:
        return model
    is_container = isinstance(model, Head) or isinstance(child, nn.ModuleList | nn.Sequential)
    return get_first_layer(child) if is_container else child
