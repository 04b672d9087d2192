# Fraud detection on YelpChi and Amazon with GADBench's split: AUROC, AUPRC and recall at K.
title: Fraud detection on YelpChi and Amazon
runs: 1
layout: matrix
preferred_recipe: tuned
notes:
  - >-
    The split is GADBench's (Tang et al. 2023), with 70% of the labels for training. K is the number of test
    positives. A cell has recipe=tuned if that exists for its model and dataset, and otherwise the default recipe.

columns:
  yelpchi_auroc: &yelpchi
    label: YelpChi
    settings: [dataset=yelpchi]
    score: roc_auc
    percent: true
    notes:
      - >-
        The random split puts one user's reviews on both sides, and they nearly always share a label. Scores
        overstate the accuracy on new users, above all with label features.
  yelpchi_auprc: {<<: *yelpchi, score: pr_auc}
  yelpchi_recall: {<<: *yelpchi, score: recall_at_k}
  amazon_auroc: &amazon
    label: Amazon
    settings: [dataset=amazon_fraud]
    score: roc_auc
    percent: true
    notes: ["The test set has 184 positives, so a point or two of PR AUC is within the sampling error."]
  amazon_auprc: {<<: *amazon, score: pr_auc}
  amazon_recall: {<<: *amazon, score: recall_at_k}

rows:
  mlp: {label: MLP, settings: [model=mlp, &no_label_features dataset.label_features=false]}
  trees: {label: Boosted trees, settings: [model=boosted_trees, *no_label_features]}
  gcn: {label: GCN, settings: [model=gcn, *no_label_features]}
  gat: {label: GAT, settings: [model=gat, *no_label_features]}
  rgat: {label: RGAT, settings: [model=rgat, *no_label_features]}
  egnn_c: {label: EGNN(C), settings: [model=egnn_c, *no_label_features]}
  geniepath: {label: GeniePath, settings: [model=geniepath, *no_label_features]}
  gem: {label: GEM, settings: [model=gem, *no_label_features]}
  semignn: {label: SemiGNN, settings: [model=semignn, *no_label_features]}
  graphconsis: {label: GraphConsis, settings: [model=graphconsis, *no_label_features]}
  trees_labels:
    label: Boosted trees + label features
    settings: [model=boosted_trees, dataset.label_features=true]
    notes: &label_features
      - The training labels of a node's neighbors are inputs. XGB-Graph and the other rows do not use them.
  rgat_labels:
    label: RGAT + label features
    settings: [model=rgat, dataset.label_features=true]
    notes: *label_features
  published_xgb_graph:
    label: XGB-Graph
    published: ['-', 91.11, '-', '-', 93.33, '-']
    notes:
      - >-
        GADBench's tuned result on this split: one run, the best of up to 100 trials on validation. It is quoted from
        github.com/JayeshSuryavanshi/graphspot, a secondary source.
  published_graphconsis:
    label: GraphConsis, 40% labels
    published: [62.07, '-', '-', '-', '-', '-']
    notes:
      - >-
        A baseline in Dou et al. (2020), with 40% of the labels for training and probably YelpChi's older features, so
        it is not comparable. It is quoted from wizwand.com/paper/68fa67d01e209131cea18a17, a secondary source.
  published_geniepath:
    label: GeniePath, 40% labels
    published: [55.91, '-', '-', 72.65, '-', '-']
    notes:
      - >-
        A baseline with 40% of the labels for training, so it is not comparable. It is quoted from
        wizwand.com/paper/68fa65041e209131cea07e8f, a secondary source.
