# @package _global_
# The defaults of the model and the dataset.
