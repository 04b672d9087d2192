# Later models on the public Planetoid split, with their papers' recipes.
title: Modern baselines on the public Planetoid split
runs: 5

columns:
  cora: &citations {label: Cora, settings: [dataset=cora], metric: accuracy, percent: true, tolerance: 1}
  citeseer: {<<: *citations, label: Citeseer, settings: [dataset=citeseer]}
  pubmed: {<<: *citations, label: Pubmed, settings: [dataset=pubmed]}

rows:
  gatv2:
    label: GATv2
    settings: [model=gatv2]
    published: [82.1, 70.0, 77.2]
    notes: ["The published values are from DGL's example."]
  appnp:
    label: APPNP
    settings: [model=appnp]
    published: [83.7, 71.5, 79.3]
    notes: ["The published values are from DGL's example, because the paper has other splits."]
  gcnii:
    label: GCNII
    settings: [model=gcnii]
    published: [85.5, 73.4, 80.3]
    notes: ["Chen et al. (2020), from the README of the authors' code."]
  grand:
    label: GRAND
    settings: [model=grand]
    published: [85.4 ± 0.4, 75.4 ± 0.4, 82.7 ± 0.6]
    notes: ["Feng et al. (2020), from the README of the authors' code."]
