"""One module per subcommand. `main` returns the exit code, and `OPTIONS_CLASS` is what `--help` lists."""
