# GAT on PPI with its paper's recipe and with recipe=tuned, beside GCNII's published result.
title: Tuned recipes on PPI
runs: 3

columns:
  ppi_val: &ppi {label: PPI, settings: [dataset=ppi], metric: micro_f1, split: val}
  ppi_test: {<<: *ppi, split: test, tolerance: 0}

rows:
  gat: {label: GAT, settings: [model=gat]}
  gat_tuned:
    label: "GAT, tuned"
    settings: [model=gat, recipe=tuned]
    published: ['-', 0.9956]
    notes: ["The published value is GCNII's, from the README of github.com/chennnM/GCNII."]
