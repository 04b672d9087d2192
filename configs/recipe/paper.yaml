# @package _global_
# The default: the paper's hyperparameters for the model and dataset, or else a built-in preset.
