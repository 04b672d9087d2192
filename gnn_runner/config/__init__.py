"""Config schema, composition with Hydra, and recipes. No module here imports torch."""
