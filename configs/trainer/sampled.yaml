# Train on sampled neighborhoods, for a graph that is too large for full-batch training.
batch_size: 1024
fanout: 10
graphs_per_step: auto
