# GAT's results on PPI.
title: Graph Attention Networks (Veličković et al. 2018), inductive results
runs: 10

columns:
  ppi:
    label: PPI
    settings: [dataset=ppi]
    metric: micro_f1
    tolerance: 0.01
    notes: [Training is limited to 250 epochs. The authors train until early stopping.]

rows:
  random: {label: Random, published: [0.396]}
  mlp:
    label: MLP
    settings: [model=mlp]
    published: [0.422]
    notes: [The paper quotes this row and gives no hyperparameters. gnn-run uses the defaults of model=mlp.]
  sage_gcn: {label: GraphSAGE-GCN, published: [0.500]}
  sage_mean:
    label: GraphSAGE-mean
    settings: [model=sage]
    published: [0.598]
    notes: &sage
      - >-
        The paper quotes Hamilton et al., who sample neighbors and normalize each layer's output. gnn-run uses
        all neighbors, does not normalize, and has different hyperparameters.
  sage_lstm: {label: GraphSAGE-LSTM, published: [0.612]}
  sage_pool:
    label: GraphSAGE-pool
    settings: [model=sage, model.aggregator=pool]
    published: [0.600]
    notes: *sage
  sage_wide: {label: GraphSAGE*, published: [0.768]}
  const_gat: {label: Const-GAT, settings: [model=const_gat], published: [0.934 ± 0.006]}
  gat: {label: GAT, settings: [model=gat], published: [0.973 ± 0.002]}
