# Graph random neural network: node dropout, propagation of the features, and a perceptron.
_target_: gnn_runner.nn.GRAND
layers: 2
hidden: 32
order: 2
node_dropout: 0.5
input_dropout: 0.0
dropout: 0.2
norm: none
activation: relu
symmetrize: true

_unused_keys_:
  - keys: [model.hidden, model.activation, model.dropout]
    when: {layers: 1}
    reason: has no hidden layer
