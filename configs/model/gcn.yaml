# Graph convolutional network.
_target_: gnn_runner.nn.GCN
layers: 2
hidden: 16
dropout: 0.5
bias: true
activation: relu
symmetrize: true
