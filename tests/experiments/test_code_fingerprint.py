"""Edits to an in-memory copy of the package's source, and their effect on the code fingerprint."""

import ast
import inspect
import sys

import pytest

from gnn_runner.config.compose import Composer
from gnn_runner.data.demo import load_demo
from gnn_runner.distributed.context import SINGLE_PROCESS
from gnn_runner.experiments import code_fingerprint, components
from gnn_runner.experiments.code_fingerprint import compute_code_fingerprint, find_reachable_statements
from gnn_runner.experiments.fingerprints import find_entry_points
from gnn_runner.experiments.plan import plan_experiments
from gnn_runner.experiments.run_job import ResourceAllocation, train_run
from gnn_runner.nn import EGNNA, EGNNC, GAT, GCN, MLP, RGAT, GATLayer, RGATLayer
from gnn_runner.runs.reader import read_history
from gnn_runner.tasks import get_task_class
from gnn_runner.training.loop import fit
from gnn_runner.training.trees import fit_trees

ORIGINAL_FILES = dict(code_fingerprint._MODULE_FILES)


@pytest.fixture
def compute_after_edit(monkeypatch):
    """Return a function that fingerprints `model=NAME` after passing one module's source through `edit`."""
    load_original = code_fingerprint._load_module

    def compute(model, module_name=None, edit=None):
        modules = {}
        if edit:
            file_name, source = ORIGINAL_FILES[module_name]
            modules[module_name] = code_fingerprint._parse_module(file_name, edit(source.decode()).encode())
        entry_points = find_entry_points(Composer().compose_experiment([f"model={model}"]))
        with monkeypatch.context() as patch:
            patch.setattr(code_fingerprint, "_load_module", lambda n: modules.get(n) or load_original(n))
            return code_fingerprint._compute_fingerprint(entry_points, ())

    return compute


def insert_statement(definition, statement):
    """Return the module name and the edit that prepend `statement` to the body of `definition`."""

    def edit(source):
        tree = node = ast.parse(source)
        for name in definition.__qualname__.split("."):
            node = next(child for child in node.body if getattr(child, "name", None) == name)
        node.body.insert(0, ast.parse(statement).body[0])
        return f"# Comment.\n{ast.unparse(tree)}"

    return definition.__module__, edit


@pytest.mark.parametrize(
    ("model", "definition"),
    [
        ("gat", GAT),
        ("gat", GATLayer),
        ("gat", fit),
        ("gat", load_demo),
        ("gat", components.specify_model),
        ("gat", components.apply_graph_transforms),
        ("gat", get_task_class("regression").compute_output_transform),
        ("rgat", RGATLayer),
        ("forest", fit_trees),
    ],
)
def test_code_edit_changes_fingerprint_and_documentation_edit_does_not(compute_after_edit, model, definition):
    original = compute_after_edit(model)
    assert compute_after_edit(model, *insert_statement(definition, "edited = True")) != original
    assert compute_after_edit(model, *insert_statement(definition, "'Docstring.'")) == original


@pytest.mark.parametrize(
    ("model", "definition"),
    [
        *(("gat", definition) for definition in (GCN, MLP, RGAT, RGATLayer, EGNNA, EGNNC, fit_trees)),
        ("gat", read_history),
        ("gcn", GATLayer),
        ("forest", GAT),
    ],
)
def test_edit_to_unused_definition_keeps_fingerprint(compute_after_edit, model, definition):
    edited = compute_after_edit(model, *insert_statement(definition, "edited = True"))
    assert edited == compute_after_edit(model)


def test_unused_module_counts_only_by_its_side_effects(compute_after_edit):
    def compute_after_appending(line):
        return compute_after_edit("gat", RGAT.__module__, lambda source: f"{source}\n{line}\n")

    assert compute_after_appending("CONSTANT = 1") == compute_after_edit("gat")
    for line in ("torch.set_default_dtype(torch.float64)", "@dispatcher.register\nclass Handler: pass"):
        assert compute_after_appending(line) != compute_after_edit("gat")


def test_custom_model_covers_the_layers_that_it_imports(monkeypatch):
    source = b"from gnn_runner import nn\ndef build(): return nn.RGATLayer(1, 1)\n"
    original = compute_code_fingerprint([], {"custom.py": source})
    assert (
        compute_code_fingerprint([], {"custom.py": b'"""Docstring."""\n' + source + b"# Comment."})
        == original
    )
    assert compute_code_fingerprint([], {"custom.py": source.replace(b"1, 1", b"1, 2")}) != original
    load_original = code_fingerprint._load_module
    for definition, is_used in ((RGATLayer, True), (EGNNA, False)):
        module_name, edit = insert_statement(definition, "edited = True")
        file_name, module_source = ORIGINAL_FILES[module_name]
        edited = {
            module_name: code_fingerprint._parse_module(file_name, edit(module_source.decode()).encode())
        }
        monkeypatch.setattr(
            code_fingerprint, "_load_module", lambda n, e=edited: e.get(n) or load_original(n)
        )
        assert (code_fingerprint._compute_fingerprint([], [("custom.py", source)]) != original) == is_used


def test_stored_fingerprint_is_read_without_parsing(monkeypatch, tmp_path):
    monkeypatch.setenv("GNN_RUN_CACHE", str(tmp_path))
    code_fingerprint._load_fingerprint.cache_clear()
    expected = compute_code_fingerprint(["gnn_runner.nn.GAT"], {})
    code_fingerprint._load_fingerprint.cache_clear()
    monkeypatch.delattr(code_fingerprint, "_load_module")
    assert compute_code_fingerprint(["gnn_runner.nn.GAT"], {}) == expected


@pytest.mark.parametrize(
    "overrides",
    [
        "model=gat trainer.max_epochs=2",
        "model=egnn_c trainer=sampled trainer.max_epochs=1",
        "model=egnn_a trainer.max_epochs=1",
        "model=rgat trainer.max_epochs=1",
        "model=pyg trainer.max_epochs=1",
        "model=forest model.trees=2",
    ],
)
def test_fingerprint_covers_every_executed_function(tmp_path, overrides):
    """Detects dynamic dispatch that the static analysis cannot follow."""
    experiment = Composer().compose_experiment([*overrides.split(), f"out='{tmp_path}'"])
    (run,) = plan_experiments([experiment])
    run.directory.path.mkdir(parents=True)
    components.clear_dataset_cache()
    executed = set()

    def record_call(frame, event, _):
        if event == "call" and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            executed.add((frame.f_globals.get("__name__", ""), frame.f_code.co_qualname.partition(".")[0]))

    sys.setprofile(record_call)
    try:
        train_run(run, ResourceAllocation("cpu", 1), lambda _: None, lambda _: SINGLE_PROCESS)
    finally:
        sys.setprofile(None)
    statements = find_reachable_statements(find_entry_points(experiment))
    covered = {(statement.module.name, name) for statement in statements for name in statement.names}
    defined = {
        (module_name, name)
        for module_name, name in executed
        if module_name in ORIGINAL_FILES and name in code_fingerprint._load_module(module_name).definitions
    }
    assert len(defined) > 20
    assert {name for _, name in defined - covered} <= code_fingerprint.REGISTRIES
