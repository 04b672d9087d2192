"""Compiles LaTeX files with pdflatex."""

import subprocess


def compile_latex(path):
    """Assert that `path` compiles without errors or overfull boxes."""
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", path.name]
    result = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0 and "Overfull" not in result.stdout, result.stdout
