# D-MPNN with Chemprop's defaults and with recipe=tuned, beside Chemprop's published results.
title: Tuned recipes on MoleculeNet
runs: 5
notes:
  - Each seed draws a new split of 80 / 10 / 10%. The published values are from other random splits.

columns:
  freesolv_val: &freesolv {label: FreeSolv, settings: [dataset=freesolv], metric: rmse, split: val}
  freesolv_test: {<<: *freesolv, split: test, tolerance: 0}
  esol_val: &esol {<<: *freesolv, label: ESOL, settings: [dataset=esol]}
  esol_test: {<<: *esol, split: test, tolerance: 0}
  lipophilicity_val: &lipophilicity {<<: *freesolv, label: Lipophilicity, settings: [dataset=lipophilicity]}
  lipophilicity_test: {<<: *lipophilicity, split: test, tolerance: 0}
  tox21_val: &tox21 {label: Tox21, settings: [dataset=tox21], metric: roc_auc, split: val}
  tox21_test: {<<: *tox21, split: test, tolerance: 0}

rows:
  dmpnn: {label: D-MPNN, settings: [model=dmpnn]}
  dmpnn_tuned:
    label: "D-MPNN, descriptors, ensemble of 5"
    settings: [model=dmpnn, recipe=tuned]
    published: ['-', 1.075 ± 0.054, '-', 0.555 ± 0.047, '-', 0.555 ± 0.023, '-', 0.851 ± 0.002]
    notes:
      - >-
        The published values are from an earlier README of github.com/chemprop/chemprop. They are of single tuned
        models, with RDKit descriptors where those helped.
