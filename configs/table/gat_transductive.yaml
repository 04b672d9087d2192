# GAT's results on Cora, Citeseer and Pubmed.
title: Graph Attention Networks (Veličković et al. 2018), transductive results
runs: 100

columns:
  cora: &citations {label: Cora, settings: [dataset=cora], metric: accuracy, percent: true, tolerance: 1}
  citeseer: {<<: *citations, label: Citeseer, settings: [dataset=citeseer]}
  pubmed: {<<: *citations, label: Pubmed, settings: [dataset=pubmed]}

rows:
  mlp:
    label: MLP
    settings: [model=mlp]
    published: [55.1, 46.5, 71.4]
    notes: [The paper quotes this row and gives no hyperparameters. gnn-run uses the defaults of model=mlp.]
  manireg: {label: ManiReg, published: [59.5, 60.1, 70.7]}
  semiemb: {label: SemiEmb, published: [59.0, 59.6, 71.7]}
  lp: {label: LP, published: [68.0, 45.3, 63.0]}
  deepwalk: {label: DeepWalk, published: [67.2, 43.2, 65.3]}
  ica: {label: ICA, published: [75.1, 69.1, 73.9]}
  planetoid: {label: Planetoid, published: [75.7, 64.7, 77.2]}
  chebyshev:
    label: Chebyshev
    settings: [model=chebyshev]
    published: [81.2, 69.8, 74.4]
    notes:
      - The paper quotes the better of orders 2 and 3. gnn-run selects the order on the validation set.
      - &early_stopping >-
        Kipf and Welling's hyperparameters, except that training stops after 10 epochs with no better validation
        loss and keeps the best weights.
  gcn:
    label: GCN
    settings: [model=gcn]
    published: [81.5, 70.3, 79.0]
    notes: [*early_stopping]
  monet: {label: MoNet, published: [81.7 ± 0.5, '-', 78.8 ± 0.3]}
  gcn_64:
    label: GCN-64
    settings: [model=gcn, model.hidden=64]
    published: [81.4 ± 0.5, 70.9 ± 0.5, 79.0 ± 0.3]
    notes: [*early_stopping]
  gat:
    label: GAT
    settings: [model=gat]
    published: [83.0 ± 0.7, 72.5 ± 0.7, 79.0 ± 0.3]
