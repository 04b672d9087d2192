# The tuned recipes on the public Planetoid split, beside the recipes of the papers.
title: Tuned recipes on the public Planetoid split
runs: 10
# The searches used seed 0 and seeds above 100,000.
settings: [seed=1]

columns:
  cora_val: &cora {label: Cora, settings: [dataset=cora], metric: accuracy, percent: true, split: val}
  cora_test: {<<: *cora, split: test, tolerance: 0}
  citeseer_val: &citeseer {<<: *cora, label: Citeseer, settings: [dataset=citeseer]}
  citeseer_test: {<<: *citeseer, split: test, tolerance: 0}
  pubmed_val: &pubmed {<<: *cora, label: Pubmed, settings: [dataset=pubmed]}
  pubmed_test: {<<: *pubmed, split: test, tolerance: 0}

rows:
  gat: {label: GAT, settings: [model=gat]}
  gat_tuned:
    label: "GAT, tuned"
    settings: [model=gat, recipe=tuned]
    published: ['-', 85.5, '-', 73.4, '-', 80.3]
    notes: ["The published values are GCNII's, from the README of github.com/chennnM/GCNII."]
