import sys

from gnn_runner.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
