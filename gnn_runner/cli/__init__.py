"""The command line. It parses arguments, runs a request of `gnn_runner.api`, and prints the outcome."""
