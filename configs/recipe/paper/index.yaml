# The preset of each model and dataset under recipe=paper. A pair that is not listed gets the defaults.
# use: a file in recipe/presets. paper: the source of its values; omit it if they are not from a paper.
# A file recipe/paper/MODEL/DATASET.yaml takes precedence over this index.

- {models: &attention [gat, const_gat, gatv2], datasets: [cora], use: gat_cora, paper: &gat Veličković et al. 2018}
- {models: *attention, datasets: [citeseer], use: gat_citeseer, paper: *gat}
- {models: *attention, datasets: [pubmed], use: gat_pubmed, paper: *gat}
- {models: *attention, datasets: [ppi], use: gat_ppi, paper: *gat}

- {models: [gcn], datasets: &planetoid [cora, citeseer, pubmed], use: gcn_citation, paper: &gcn Kipf and Welling 2017}
- {models: [chebyshev], datasets: [cora, citeseer], use: gcn_citation, paper: *gcn}
- {models: [chebyshev], datasets: [pubmed], use: chebyshev_pubmed, paper: *gcn}

- models: [egnn_a, egnn_c, gcn]
  datasets: &directed [cora_directed, citeseer_directed, pubmed_directed]
  use: egnn_citation
  paper: &egnn Gong and Cheng 2019
- {models: *attention, datasets: *directed, use: gat_directed_citation, paper: *egnn}
- models: [egnn_a, egnn_c]
  datasets: &molecules [freesolv, lipophilicity, tox21, esol, bbbp, bace, smiles]
  use: egnn_molecules
  paper: *egnn

- {models: [gat], datasets: [minesweeper], use: gat_minesweeper, paper: &luo Luo et al. 2024}
- {models: [gcn], datasets: [minesweeper], use: gcn_minesweeper, paper: *luo}
- {models: [sage], datasets: [minesweeper], use: sage_minesweeper, paper: *luo}
- {models: [gat], datasets: [photo], use: gat_photo, paper: *luo}
- {models: [gcn], datasets: [photo], use: gcn_photo, paper: *luo}
- {models: [sage], datasets: [photo], use: sage_photo, paper: *luo}

- {models: [gcnii], datasets: [cora], use: gcnii_cora, paper: &gcnii Chen et al. 2020}
- {models: [gcnii], datasets: [citeseer], use: gcnii_citeseer, paper: *gcnii}
- {models: [gcnii], datasets: [pubmed], use: gcnii_pubmed, paper: *gcnii}

- {models: [grand], datasets: [cora], use: grand_cora, paper: &grand Feng et al. 2020}
- {models: [grand], datasets: [citeseer], use: grand_citeseer, paper: *grand}
- {models: [grand], datasets: [pubmed], use: grand_pubmed, paper: *grand}

- {models: [appnp], datasets: *planetoid, use: appnp_citation, paper: Gasteiger et al. 2019}
- {models: [dmpnn], datasets: *molecules, use: dmpnn_molecules, paper: Yang et al. 2019}
- {models: [gin], datasets: *molecules, use: gin_molecules, paper: Errica et al. 2020}
- {models: [gin], datasets: &tu [nci1, proteins, mutag], use: gin_tu, paper: Errica et al. 2020}

# Not from a paper.
- {models: &multi_head [gat, const_gat, gatv2, rgat], datasets: [demo, generated], use: dense_features}
- {models: [rgat], datasets: *planetoid, use: rgat_citation}
- {models: [rgat], datasets: *directed, use: rgat_citation}

- {models: [gat, gatv2], datasets: [tolokers], use: gat_tolokers}
- {models: [gcn, sage], datasets: [tolokers], use: tolokers}

- {models: [appnp, chebyshev, dmpnn, egnn_a, egnn_c, gcn, gcnii, gem, gin, grand, mlp, pyg, sage, semignn], datasets: [ppi], use: ppi}
- {models: [rgat], datasets: [ppi], use: rgat_ppi}
- {models: [geniepath], datasets: [ppi], use: geniepath_ppi}
- {models: [graphconsis], datasets: [ppi], use: graphconsis_ppi}

- {models: [appnp, chebyshev, gcn, gcnii, gem, geniepath, grand, graphconsis, mlp, pyg, sage], datasets: *molecules, use: molecules}
- {models: *multi_head, datasets: *molecules, use: attention_molecules}
- {models: [semignn], datasets: *molecules, use: semignn_molecules}

- {models: *multi_head, datasets: [table], use: table}
- {models: [appnp, chebyshev, dmpnn, gcn, gcnii, gem, geniepath, gin, grand, graphconsis, mlp, pyg, sage, semignn], datasets: [table], use: wide_table}
- {models: [egnn_a, egnn_c], datasets: [table], use: egnn_table}

- {models: [appnp, chebyshev, dmpnn, egnn_a, egnn_c, gcn, gcnii, gem, geniepath, grand, graphconsis, mlp, pyg, sage], datasets: *tu, use: molecules}
- {models: *multi_head, datasets: *tu, use: attention_molecules}
- {models: [semignn], datasets: *tu, use: semignn_molecules}

- {models: [appnp, chebyshev, gcn, gcnii, gin, grand, graphconsis, mlp, pyg, sage, semignn], datasets: &fraud [yelpchi, amazon_fraud], use: wide_fraud}
- {models: *multi_head, datasets: *fraud, use: attention_fraud}
- {models: [egnn_a, egnn_c], datasets: *fraud, use: fraud}
- {models: [gem], datasets: *fraud, use: gem_fraud}
- {models: [geniepath], datasets: *fraud, use: geniepath_fraud}

# With dataset.task=link_prediction, the task's name replaces the dataset's.
- {models: [const_gat, dmpnn, egnn_a, egnn_c, gat, gatv2, gem, geniepath, gin, graphconsis, mlp, pyg, rgat, sage, semignn], datasets: [link_prediction], use: links}
- {models: [chebyshev, gcn], datasets: [link_prediction], use: wide_links}
- {models: [appnp], datasets: [link_prediction], use: appnp_links}
- {models: [gcnii], datasets: [link_prediction], use: gcnii_links}
- {models: [grand], datasets: [link_prediction], use: grand_links}
