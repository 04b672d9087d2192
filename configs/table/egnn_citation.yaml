# EGNN's citation results: 18 models and ablations on three graphs and two splits.
title: Exploiting Edge Features in Graph Neural Networks (Gong and Cheng 2019), citation graphs
runs: 20
notes:
  - The paper's split is unpublished. Each seed draws a new split, so the standard deviations include the variance of the split.
  - >-
    -D is without doubly stochastic normalisation, -M with one undirected channel, -A without adaptation,
    and * with class-weighted loss.

columns:
  cora_sparse: &citations
    label: Cora, sparse
    settings: [dataset=cora_directed, dataset.split=sparse]
    metric: accuracy
    percent: true
    tolerance: 1
  cora_dense:
    <<: *citations
    label: Cora, dense
    settings: [dataset=cora_directed, dataset.split=dense]
  citeseer_sparse:
    <<: *citations
    label: Citeseer, sparse
    settings: [dataset=citeseer_directed, dataset.split=sparse]
  citeseer_dense:
    <<: *citations
    label: Citeseer, dense
    settings: [dataset=citeseer_directed, dataset.split=dense]
  pubmed_sparse:
    <<: *citations
    label: Pubmed, sparse
    settings: [dataset=pubmed_directed, dataset.split=sparse]
  pubmed_dense:
    <<: *citations
    label: Pubmed, dense
    settings: [dataset=pubmed_directed, dataset.split=dense]

rows:
  gcn:
    label: GCN
    settings: [model=gcn]
    published: [72.9 ± 0.8, 72.0 ± 1.2, 69.2 ± 0.7, 75.3 ± 0.4, 83.3 ± 0.4, 83.4 ± 0.2]
    notes: &baseline
      - On the symmetrised graph, with the paper's shared hyperparameters. GAT has one head.
  gat:
    label: GAT
    settings: [model=gat]
    published: [75.5 ± 1.1, 79.0 ± 1.0, 69.5 ± 0.5, 74.9 ± 0.5, 83.4 ± 0.1, 83.4 ± 0.2]
    notes: *baseline
  gcn_weighted:
    label: GCN*
    settings: [model=gcn, trainer.class_weights=true]
    published: [82.7 ± 0.6, 87.6 ± 0.6, 69.3 ± 0.6, 76.0 ± 0.5, 84.5 ± 0.2, 84.3 ± 0.4]
    notes: *baseline
  gat_weighted:
    label: GAT*
    settings: [model=gat, trainer.class_weights=true]
    published: [82.7 ± 0.6, 86.6 ± 0.6, 69.4 ± 0.5, 74.9 ± 0.8, 83.1 ± 0.2, 82.7 ± 0.2]
    notes: *baseline
  egnn_c_m:
    label: EGNN(C)-M
    settings: [model=egnn_c, model.channels=one]
    published: [81.8 ± 0.5, 85.1 ± 0.5, 70.6 ± 0.3, 75.0 ± 0.3, 84.3 ± 0.1, 84.1 ± 0.1]
  egnn_c_d:
    label: EGNN(C)-D
    settings: [model=egnn_c, model.normalization=symmetric]
    published: [80.2 ± 0.4, 86.1 ± 0.5, 69.4 ± 0.3, 76.8 ± 0.4, 86.2 ± 0.2, 86.7 ± 0.1]
  egnn_c:
    label: EGNN(C)
    settings: [model=egnn_c]
    published: [83.0 ± 0.3, 88.8 ± 0.3, 69.5 ± 0.3, 76.7 ± 0.4, 86.0 ± 0.1, 86.0 ± 0.1]
  egnn_a_d_m:
    label: EGNN(A)-D-M
    settings: [model=egnn_a, model.normalization=row, model.channels=one]
    published: [76.0 ± 1.0, 79.1 ± 1.0, 69.5 ± 0.4, 74.6 ± 0.3, 83.4 ± 0.1, 83.6 ± 0.2]
  egnn_a_a_m:
    label: EGNN(A)-A-M
    settings: [model=egnn_a, model.adaptive=false, model.channels=one]
    published: [80.1 ± 1.0, 85.4 ± 0.5, 70.1 ± 0.4, 74.7 ± 0.4, 84.3 ± 0.2, 84.2 ± 0.1]
  egnn_a_a_d:
    label: EGNN(A)-A-D
    settings: [model=egnn_a, model.adaptive=false, model.normalization=row]
    published: [81.7 ± 0.4, 87.9 ± 0.4, 69.4 ± 0.3, 75.7 ± 0.3, 85.5 ± 0.1, 86.0 ± 0.1]
  egnn_a:
    label: EGNN(A)
    settings: [model=egnn_a]
    published: [82.5 ± 0.3, 88.4 ± 0.3, 69.4 ± 0.4, 76.5 ± 0.3, 85.7 ± 0.1, 86.7 ± 0.1]
    notes: &last_layer
      - The last layer has no attention dropout, because it never forms its attention matrix.
  egnn_c_m_weighted:
    label: EGNN(C)-M*
    settings: [model=egnn_c, model.channels=one, trainer.class_weights=true]
    published: [83.2 ± 0.3, 87.4 ± 0.4, 70.3 ± 0.3, 75.4 ± 0.5, 84.1 ± 0.1, 84.1 ± 0.1]
  egnn_c_d_weighted:
    label: EGNN(C)-D*
    settings: [model=egnn_c, model.normalization=symmetric, trainer.class_weights=true]
    published: [82.3 ± 0.4, 87.2 ± 0.4, 69.4 ± 0.3, 77.1 ± 0.4, 86.2 ± 0.1, 86.4 ± 0.3]
  egnn_c_weighted:
    label: EGNN(C)*
    settings: [model=egnn_c, trainer.class_weights=true]
    published: [83.4 ± 0.3, 88.5 ± 0.4, 69.5 ± 0.3, 76.6 ± 0.4, 85.8 ± 0.1, 85.6 ± 0.2]
  egnn_a_d_m_weighted:
    label: EGNN(A)-D-M*
    settings: [model=egnn_a, model.normalization=row, model.channels=one, trainer.class_weights=true]
    published: [82.6 ± 0.6, 86.3 ± 0.9, 69.4 ± 0.4, 74.9 ± 0.4, 83.7 ± 0.2, 82.8 ± 0.3]
  egnn_a_a_m_weighted:
    label: EGNN(A)-A-M*
    settings: [model=egnn_a, model.adaptive=false, model.channels=one, trainer.class_weights=true]
    published: [82.7 ± 0.4, 87.2 ± 0.5, 69.5 ± 0.3, 74.5 ± 0.5, 83.9 ± 0.2, 83.3 ± 0.2]
  egnn_a_a_d_weighted:
    label: EGNN(A)-A-D*
    settings: [model=egnn_a, model.adaptive=false, model.normalization=row, trainer.class_weights=true]
    published: [82.8 ± 0.3, 87.0 ± 0.6, 69.1 ± 0.3, 76.3 ± 0.5, 85.2 ± 0.2, 85.3 ± 0.3]
  egnn_a_weighted:
    label: EGNN(A)*
    settings: [model=egnn_a, trainer.class_weights=true]
    published: [83.1 ± 0.4, 88.4 ± 0.3, 69.3 ± 0.3, 76.3 ± 0.5, 85.6 ± 0.2, 85.7 ± 0.2]
    notes: *last_layer
