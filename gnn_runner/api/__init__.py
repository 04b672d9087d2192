"""The Python API, with one module per subcommand. `gnn_runner` exports the public functions.

Each module has a request class. Its constructor validates the input without importing torch, and its `run`
does the work. The public function and the command line both create a request and run it.
"""
