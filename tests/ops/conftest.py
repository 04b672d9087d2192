import numpy as np
import pytest
import torch

from gnn_runner import ops

HAS_GPU = torch.cuda.is_available()
TRITON = pytest.param("triton", marks=[pytest.mark.gpu] * HAS_GPU)


@pytest.fixture
def triton_device(request, monkeypatch):
    """Select the Triton kernels. Yield the GPU, set as the default device, or the CPU if there is none."""
    pytest.importorskip("triton")
    with ops.use_kernels("triton"):
        if HAS_GPU:
            with torch.device("cuda") as gpu:
                yield gpu
            return
        # Interpreter time is proportional to the program count. test_triton.py uses the real tile size.
        if request.module.__name__ != "tests.ops.test_triton":
            monkeypatch.setattr("gnn_runner.ops.cuda.launch.TILE_SIZE", 2**14)
        # The interpreter uses NumPy, which warns of infinities even in masked lanes.
        with np.errstate(all="ignore"):
            yield torch.device("cpu")


@pytest.fixture(params=["numba", TRITON])
def device(request):
    """Run a test once per kernel backend."""
    return request.getfixturevalue("triton_device") if request.param == "triton" else torch.device("cpu")


def is_fast_in_interpreter(name=None, heads=None, width=None, scale=None, **_):
    """Select one irregular shape and two scales per graph, and few scans, which need many launches."""
    if scale:
        return heads == 6 and scale in (1, 2.0**100)
    if heads:
        return (heads, width) in ((3, 17), (19, None))
    return not name or (name in ("no edges", "isolated nodes") and width == 7)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        case = item.callspec.params if hasattr(item, "callspec") else {}
        if case.get("device") == "triton" and not HAS_GPU and not is_fast_in_interpreter(**case):
            item.add_marker(pytest.mark.slow)
