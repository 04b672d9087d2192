"""The Hydra configs that ship with gnn-run."""
