"""Layers, encoders and heads. The layers take PyG's arguments, so they also work in a PyG model."""

from gnn_runner.nn.builder import BUILT_IN_NETWORKS, get_encoder, get_first_layer, get_head, get_head_class
from gnn_runner.nn.conv.base import ConvLayer
from gnn_runner.nn.conv.gat import GATLayer
from gnn_runner.nn.conv.gatv2 import GATv2Layer
from gnn_runner.nn.conv.gcnii import GCNIILayer
from gnn_runner.nn.conv.gem import GEMLayer
from gnn_runner.nn.conv.geniepath import GeniePathLayer
from gnn_runner.nn.conv.gin import GINLayer
from gnn_runner.nn.conv.graphconsis import GraphConsisLayer
from gnn_runner.nn.conv.propagation import APPNPLayer, GRANDLayer
from gnn_runner.nn.conv.rgat import RGATLayer
from gnn_runner.nn.conv.sage import SageLayer
from gnn_runner.nn.conv.semignn import SemiGNNLayer
from gnn_runner.nn.conv.spectral import ChebyshevLayer, GCNLayer, SpectralLayer
from gnn_runner.nn.egnn.layers import EGNNALayer, EGNNCLayer
from gnn_runner.nn.egnn.models import EGNN, EGNNA, EGNNC
from gnn_runner.nn.encoder import Encoder
from gnn_runner.nn.heads.base import Head
from gnn_runner.nn.heads.graph import GraphHead
from gnn_runner.nn.heads.table import TableHead
from gnn_runner.nn.layer import Layer, LinearLayer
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
from gnn_runner.nn.network import Network
from gnn_runner.nn.projection import densify_features

__all__ = [
    "APPNP",
    "BUILT_IN_NETWORKS",
    "DMPNN",
    "EGNN",
    "EGNNA",
    "EGNNC",
    "GAT",
    "GCN",
    "GCNII",
    "GEM",
    "GIN",
    "GRAND",
    "MLP",
    "RGAT",
    "APPNPLayer",
    "Chebyshev",
    "ChebyshevLayer",
    "ConstGAT",
    "ConvLayer",
    "EGNNALayer",
    "EGNNCLayer",
    "Encoder",
    "GATLayer",
    "GATv2",
    "GATv2Layer",
    "GCNIILayer",
    "GCNLayer",
    "GEMLayer",
    "GINLayer",
    "GRANDLayer",
    "GeniePath",
    "GeniePathLayer",
    "GraphConsis",
    "GraphConsisLayer",
    "GraphHead",
    "Head",
    "Layer",
    "LinearLayer",
    "Network",
    "PyGNetwork",
    "RGATLayer",
    "Sage",
    "SageLayer",
    "SemiGNN",
    "SemiGNNLayer",
    "SpectralLayer",
    "TableHead",
    "densify_features",
    "get_encoder",
    "get_first_layer",
    "get_head",
    "get_head_class",
]
