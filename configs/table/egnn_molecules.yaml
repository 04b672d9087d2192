# EGNN's molecular results: Tox21, Lipophilicity and FreeSolv, validation and test.
title: Exploiting Edge Features in Graph Neural Networks (Gong and Cheng 2019), molecules
runs: 5
notes: ["The paper's splits are unpublished. Each seed draws a new split of 80 / 10 / 10%."]

columns:
  tox21_val: &tox21 {label: Tox21, settings: [dataset=tox21], metric: roc_auc, tolerance: 0.01, split: val}
  tox21_test: {<<: *tox21, split: test}
  lipophilicity_val: &lipophilicity
    {label: Lipophilicity, settings: [dataset=lipophilicity], metric: rmse, tolerance: 10%, split: val}
  lipophilicity_test: {<<: *lipophilicity, split: test}
  freesolv_val: &freesolv {label: FreeSolv, settings: [dataset=freesolv], metric: rmse, tolerance: 10%, split: val}
  freesolv_test: {<<: *freesolv, split: test}

rows:
  forest:
    label: Random forest
    settings: [model=forest]
    published: [0.78 ± 0.01, 0.75 ± 0.03, 0.87 ± 0.02, 0.86 ± 0.04, 1.98 ± 0.07, 1.62 ± 0.14]
    notes: ["The forest's hyperparameters are gnn-run's: 500 trees on 1,024-bit Morgan fingerprints of radius 2."]
  weave:
    label: Weave
    published: [0.79 ± 0.02, 0.80 ± 0.02, 0.88 ± 0.06, 0.89 ± 0.04, 1.35 ± 0.22, 1.37 ± 0.14]
  egnn_c:
    label: EGNN(C)
    settings: [model=egnn_c]
    published: [0.82 ± 0.01, 0.82 ± 0.01, 0.80 ± 0.02, 0.75 ± 0.01, 1.07 ± 0.08, 1.09 ± 0.08]
    notes: &features
      - The paper does not list its atom and bond features, its self-loops or its batch size. gnn-run chose them.
  egnn_a:
    label: EGNN(A)
    settings: [model=egnn_a]
    published: [0.82 ± 0.01, 0.81 ± 0.01, 0.79 ± 0.02, 0.75 ± 0.01, 1.09 ± 0.12, 1.01 ± 0.12]
    notes: *features
