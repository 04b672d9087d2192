import pytest

from gnn_runner import memory


@pytest.mark.parametrize(
    ("cgroup_line", "cgroup_path", "limit_file", "usage_file", "reclaimable_key"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", "inactive_file"),
        (
            "4:memory:/job/step",
            "memory/job",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_available_memory_respects_parent_cgroup_limit(
    tmp_path, monkeypatch, cgroup_line, cgroup_path, limit_file, usage_file, reclaimable_key
):
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{cgroup_line}\n")
    for directory, content in ((tmp_path / cgroup_path, "1000"), (tmp_path / cgroup_path / "step", "max")):
        directory.mkdir(parents=True)
        (directory / limit_file).write_text(content + "\n")
        (directory / usage_file).write_text("700\n")
        (directory / "memory.stat").write_text(f"anon 500\n{reclaimable_key} 200\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_find_limiting_cgroups", memory._find_limiting_cgroups.__wrapped__)
    assert memory.get_available_memory() == 500
