import ctypes
import sys
from types import SimpleNamespace

import pytest

from gnn_runner.executors import allocator

VARIABLES = {"MALLOC_TRIM_THRESHOLD_": "1", "GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=1"}


@pytest.mark.skipif(sys.platform != "linux", reason="requires glibc")
@pytest.mark.parametrize("variable", [None, *VARIABLES])
def test_thresholds_are_set_unless_the_environment_sets_them(monkeypatch, variable):
    calls = []
    library = SimpleNamespace(mallopt=lambda *arguments: calls.append(arguments) or 1)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
    monkeypatch.setattr(allocator.os, "environ", {variable: VARIABLES[variable]} if variable else {})
    allocator.retain_freed_memory()
    expected = [(-3, allocator.MMAP_THRESHOLD_BYTES), (-1, allocator.TRIM_THRESHOLD_BYTES)]
    assert calls == ([] if variable else expected)
