# The default search space of each model.
# A section applies where its pattern matches MODEL/DATASET. Later sections take precedence, and null removes a key.
# As for recipes, dataset.task=link_prediction replaces DATASET.
"*":
  trainer.lr: tag(log,interval(0.0003,0.03))
  trainer.weight_decay: tag(log,interval(1e-6,0.01))

gat/*: &gat
  model.hidden: 4,8,16,32,64
  model.heads: 1,2,4,8
  model.dropout: interval(0,0.8)
const_gat/*: *gat
gatv2/*: *gat
rgat/*:
  <<: *gat
  model.softmax: within,across

# With 20 labels per class, the unlabelled nodes matter more than the width.
gat/cora: &semi_supervised
  model.hidden: 8,16
  model.heads: 4,8
  model.layers: range(2,5)
  model.residual: false,initial
  model.norm: none,layer
  model.propagation_steps: 0,2,4,8
  model.propagation_alpha: interval(0.1,0.5)
  model.dropout: interval(0.3,0.8)
  model.attention_dropout: interval(0,0.8)
  trainer.consistency_weight: 0.0,0.5,1.0,2.0
  trainer.consistency_temperature: interval(0.2,0.7)
  trainer.lr: tag(log,interval(0.003,0.03))
  trainer.weight_decay: tag(log,interval(0.0001,0.003))
gat/citeseer: *semi_supervised
gat/pubmed: *semi_supervised

egnn_c/*: &egnn
  model.hidden: 16,32,64
  model.dropout: interval(0,0.8)
egnn_a/*: *egnn

# The paper trains on molecules without dropout, and each of their dozens of channels is `hidden` wide.
egnn_[ac]/freesolv: &molecules
  model.hidden: 16,32,64
  model.layers: range(2,5)
  model.dropout: interval(0,0.2)
  readout.pooling: max,mean,sum
  trainer.lr: tag(log,interval(0.0003,0.005))
  trainer.weight_decay: tag(log,interval(1e-6,0.001))
egnn_[ac]/lipophilicity: *molecules
egnn_[ac]/tox21: *molecules
egnn_[ac]/esol: *molecules
egnn_[ac]/bbbp: *molecules
egnn_[ac]/bace: *molecules
egnn_[ac]/smiles: *molecules

gcn/*: &baseline
  model.hidden: 16,32,64,128,256
  model.dropout: interval(0,0.8)
mlp/*: *baseline
pyg/*:
  <<: *baseline
  model.layers: range(1,5)
  model.residual: false,true
  model.norm: none,layer
chebyshev/*:
  <<: *baseline
  model.order: range(1,4)
sage/*:
  <<: *baseline
  model.aggregator: mean,pool
appnp/*:
  <<: *baseline
  model.order: 2,5,10,20
  model.alpha: interval(0.05,0.5)
gcnii/*:
  <<: *baseline
  model.layers: 4,8,16,32
  model.alpha: interval(0.05,0.5)
  model.theta: interval(0.3,1.5)
grand/*:
  <<: *baseline
  model.order: range(1,9)
  model.input_dropout: interval(0,0.8)

geniepath/*:
  <<: *baseline
  model.layers: range(1,5)
  model.lazy: false,true
gem/*:
  <<: *baseline
  model.layers: range(1,5)
  model.aggregator: sum,mean
semignn/*:
  model.hidden: 16,32,64
  model.dropout: interval(0,0.5)
  model.walk_weight: 0.0,0.01,0.1,1.0
graphconsis/*:
  <<: *baseline
  model.samples: 5,10,25
  model.temperature: tag(log,interval(0.1,10))

dmpnn/*:
  model.hidden: 64,128,300,600
  model.layers: range(2,7)
  model.dropout: interval(0,0.4)
  trainer.lr: tag(log,interval(0.0003,0.005))
gin/*:
  model.hidden: 32,64,128
  model.layers: range(1,6)
  model.dropout: interval(0,0.5)

common_neighbors/*: &heuristic
  trainer.lr: null
  trainer.weight_decay: null
adamic_adar/*: *heuristic

forest/*:
  trainer.lr: null
  trainer.weight_decay: null
  model.min_leaf: 1,2,4,8,16
  model.features: auto,0.05,0.15,0.5
boosted_trees/*:
  trainer.lr: null
  trainer.weight_decay: null
  model.rate: tag(log,interval(0.01,0.3))
  model.leaves: 4,8,15,31,63
  model.min_leaf: 5,20,50
  model.features: 0.25,0.5,1.0

# With 45,000 labelled nodes, PPI needs wide layers and little regularisation.
gat/ppi: &wide
  model.hidden: 64,128,256
  model.heads: 2,4
  model.dropout: interval(0,0.2)
  trainer.weight_decay: 0.0,1e-6,1e-5
const_gat/ppi: *wide
gatv2/ppi: *wide
