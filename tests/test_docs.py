import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_matches(pattern):
    return [
        match for page in PAGES for match in re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)
    ]


@pytest.mark.parametrize(
    "source", find_matches(r"^```python\n(.*?)^```"), ids=lambda source: source.splitlines()[-1][:30]
)
def test_python_examples_run(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(source, {})


@pytest.mark.parametrize(
    "command", find_matches(r"^gnn-run ((?:-m |tune |reproduce |compare )?\w+=[^#\n\\]*)")
)
def test_commands_compose(gnn_run, command):
    # A placeholder for a run directory cannot be opened.
    arguments = [argument for argument in shlex.split(command) if "INPUTS-CODE" not in argument]
    result = gnn_run(*arguments, "--cfg", "job")
    assert result.status == 0, result.err


def test_example_table_composes(gnn_run, tmp_path):
    (source,) = find_matches(r"^```yaml\n(title:.*?)^```")
    (tmp_path / "paper.yaml").write_text(source, encoding="utf-8")
    assert "hidden: 64" in gnn_run("reproduce", "table=paper.yaml", "--cfg", "job").out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
