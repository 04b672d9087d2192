from importlib import import_module

import pytest

from gnn_runner.training import trainer
from tests.gpu.fake_device import DEVICE, FakeDeviceMode


@pytest.fixture
def fake_device(monkeypatch):
    """Make the fake device the GPU of every `Trainer` without `device="cpu"`. Yield its `FakeDeviceMode`."""
    get_devices = trainer.get_usable_devices
    monkeypatch.setattr(
        trainer, "get_usable_devices", lambda name: get_devices(name) if name == "cpu" else [DEVICE]
    )
    monkeypatch.setattr(
        import_module("torch.optim.adam"), "_device_dtype_check_for_fused", lambda *_, **__: None
    )
    with FakeDeviceMode() as mode:
        yield mode
