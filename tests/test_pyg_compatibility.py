"""Each workaround in `pyg_compatibility` has a test that fails once it is no longer needed."""

import importlib
import inspect
import subprocess
import sys

import pytest
import torch


def run_python(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


@pytest.mark.skipif(hasattr(torch.jit, "script"), reason="this torch still has torch.jit.script")
def test_jit_script_workaround_is_still_needed():
    error = run_python("import torch_geometric").stderr
    assert "has no attribute 'script'" in error, "PyG is fixed: delete the shim in _execute_pyg"


@pytest.mark.skipif(sys.version_info < (3, 15), reason="type_params is optional before Python 3.15")
def test_eval_type_workaround_is_still_needed():
    error = run_python(
        "import torch; torch.jit.script = lambda value: value\n"
        "from torch_geometric.inspector import eval_type; eval_type(int, {})"
    ).stderr
    assert "type_params" in error, "PyG is fixed: delete _patch_eval_type"


def test_dynamo_workaround_is_still_needed():
    source = inspect.getsource(importlib.import_module("torch_geometric.isinstance"))
    assert "WITH_PT20:\n    import torch._dynamo" in source, "PyG is fixed: delete _execute_without_dynamo"


def test_import_hook_is_lazy_and_leaves_torch_unchanged():
    result = run_python(
        "import sys, gnn_runner; assert 'torch' not in sys.modules\n"
        "import torch; had_script = hasattr(torch.jit, 'script')\n"
        "from torch_geometric.nn import GATConv\n"
        "assert hasattr(torch.jit, 'script') == had_script\n"
        "assert 'torch._dynamo' not in sys.modules\n"
        "print(list(GATConv(3, 2)(torch.ones(4, 3), torch.tensor([[0], [1]])).shape))"
    )
    assert (result.stdout, result.stderr) == ("[4, 2]\n", "")
