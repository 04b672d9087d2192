from torch import nn

from gnn_runner.nn import GATLayer


class Model(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.layer = GATLayer(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)
