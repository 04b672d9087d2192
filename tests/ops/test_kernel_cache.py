import shutil

from gnn_runner.ops.cpu.kernel import KERNEL_DIRECTORY
from gnn_runner.storage import get_cache_directory
from tests.commands import read_weights, run_command

OVERRIDES = "trainer.max_epochs=2", "trainer.device=cpu"


def test_truncated_cache_files_are_rebuilt(gnn_run, tmp_path):
    assert gnn_run(*OVERRIDES, "out=expected").status == 0
    cache_directory = tmp_path / "cache"
    kernel_directory = shutil.copytree(
        KERNEL_DIRECTORY, cache_directory / KERNEL_DIRECTORY.relative_to(get_cache_directory())
    )

    def train(output_directory):
        result = run_command(
            tmp_path, *OVERRIDES, f"out={output_directory}", GNN_RUN_CACHE=str(cache_directory)
        )
        assert result.status == 0 and "Traceback" not in result.err, result
        return result.err

    # An index file and a data file.
    for pattern, fraction in [("attention.head_scores-*.nbi", 0), ("indexing._counting_sort-*.nbc", 0.5)]:
        path = min(kernel_directory.rglob(pattern))
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    assert "Compiling" in train("rebuilt")
    assert "Compiling" not in train("cached")
    assert read_weights(tmp_path / "rebuilt") == read_weights(tmp_path / "expected")
