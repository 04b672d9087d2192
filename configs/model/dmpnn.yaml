# Chemprop's D-MPNN: message passing between directed edges; model.layers is its depth.
_target_: gnn_runner.nn.DMPNN
layers: 3
hidden: 64
dropout: 0.0
activation: relu
symmetrize: true
