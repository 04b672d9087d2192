"""Executes the shell blocks of a documentation page."""

import re
import subprocess
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"

# The shell expands the arguments, sends them NUL-separated to this process, and waits for the exit status.
_PRELUDE = """
gnn-run() { printf '%s\\0' "$@" >&2; echo >&2; read -r status; return "$status"; }
"""


def run_tutorial(page_name, gnn_run):
    """Run the page's `sh` blocks in the working directory, and return the output of its gnn-run commands.

    `gnn-run` calls the `gnn_run` fixture, because a new process would import torch for each command.
    """
    page = (DOCS_DIRECTORY / page_name).read_text(encoding="utf-8")
    script = "\n".join(re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    output = ""
    with subprocess.Popen(["bash", "-ec", _PRELUDE + script], text=True, **pipes) as shell:
        for line in shell.stderr:
            assert line.endswith("\0\n"), line
            result = gnn_run(*line.split("\0")[:-1])
            assert result.status == 0, (line, result)
            output += result.out
            print(result.status, file=shell.stdin, flush=True)
    assert shell.returncode == 0
    return output
