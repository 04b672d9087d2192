# @package _global_
# Custom CSV, TSV, Parquet or Excel files: dataset.edges, dataset.nodes, and dataset.label or dataset.edge_label.
dataset:
  _target_: gnn_runner.data.tables.load.load_table
  edges: null
  nodes: null
  source: null
  target: null
  source_type: null
  target_type: null
  entity_columns: null
  exact_entities: null
  id: null
  edge_columns: null
  node_columns: null
  label: null
  edge_label: null
  positive: null
  task: auto
  blank_label: null
  top_k: null
  features: null
  edge_features: null
  exclude: null
  categories: null
  split: auto
  folds: null
  split_seed: auto
  shares: [0.6, 0.2, 0.2]
  time: null
  val_from: null
  test_from: null
  snapshots: 12
  observation_window: null
  label_features: false
  label_delay: null
  directed: true
  summaries: true
  shuffle_edge_features: false
  max_edge_categories: null
  check_join: null
  missing_ids: null
  na_values: null
  separator: null
  encoding: utf-8
  decimal: null
  day_first: null

readout:
  width: 16
  hidden: 64

trainer:
  weight_decay: 1.0e-4
  patience: 50
