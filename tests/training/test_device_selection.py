import pytest

from gnn_runner.training.devices import get_usable_devices
from tests.commands import read_results

ARCHITECTURES = ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"]


@pytest.fixture
def install_fake_gpus(monkeypatch):
    def install(*capabilities, architectures=ARCHITECTURES):
        monkeypatch.setattr("torch.cuda.is_available", lambda: True)
        monkeypatch.setattr("torch.cuda.device_count", lambda: len(capabilities))
        monkeypatch.setattr("torch.cuda.get_arch_list", lambda: architectures)
        monkeypatch.setattr("torch.cuda.get_device_capability", lambda index: capabilities[index])

    return install


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_gpus_without_kernels_are_skipped(install_fake_gpus, name):
    install_fake_gpus((7, 0), (7, 5), (8, 9), (9, 0), (9, 1), (10, 0), (13, 0))
    assert [device.index for device in get_usable_devices(name)] == [1, 2, 3, 6]


def test_rocm_gpus_are_not_skipped(install_fake_gpus):
    install_fake_gpus((9, 4), architectures=["gfx90a", "gfx942"])
    assert list(map(str, get_usable_devices("auto"))) == ["cuda:0"]


def test_auto_selects_cpu_if_no_gpu_has_kernels(install_fake_gpus):
    install_fake_gpus((6, 1))
    assert list(map(str, get_usable_devices("auto"))) == ["cpu"]


@pytest.mark.parametrize("name", ["cuda", "cuda:0"])
def test_selecting_a_gpu_without_kernels_is_an_input_error(install_fake_gpus, gnn_run, name):
    install_fake_gpus((6, 1))
    result = gnn_run(f"trainer.device={name}")
    assert result.status == 2
    assert all(text in result.err for text in ("no kernels", "sm_61", "sm_75", "trainer.device=cpu"))


@pytest.mark.parametrize("quota", [1, 2])
def test_thread_count_follows_container_quota(gnn_run, monkeypatch, tmp_path, quota):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 64)
    monkeypatch.setattr("joblib.cpu_count", lambda: quota)
    monkeypatch.setattr("gnn_runner.experiments.thread_policy.MIN_EDGES", 0)
    result = gnn_run("trainer.max_epochs=1", "trainer.device=cpu", "trainer.kernels=false")
    assert result.status == 0, result
    assert read_results(tmp_path)[0]["threads"] == quota
