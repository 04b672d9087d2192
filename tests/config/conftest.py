import pytest

from gnn_runner.config.compose import Composer


@pytest.fixture
def write_config(tmp_path):
    """Return a function that writes a file to `tmp_path`, the tests' config directory."""

    def write_file(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)

    return write_file


@pytest.fixture
def compose_config(tmp_path):
    """Return a function that composes one experiment with `tmp_path` as the config directory."""
    return lambda *overrides, **arguments: Composer(tmp_path, **arguments).compose_experiments([overrides])[0]
