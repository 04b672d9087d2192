"""`dataset.label_features`: statistics of the known labels of other rows, as inputs of the head."""
