from gnn_runner.reports.comparison import find_differing_keys
from gnn_runner.reports.summary import format_summary
from tests.reports.result_factory import make_result


def test_summary_has_sample_std_and_counts_failed_and_max_epochs_runs():
    results = [
        make_result(test={"accuracy": score}, reached_max_epochs=score == 0.8) for score in (0.7, 0.8, 0.9)
    ]
    assert format_summary([*results, make_result(status="failed", val={})]) == (
        "test accuracy 0.8000 ± 0.1000, validation 0.5000 ± 0.0000 "
        "(3 of 4 runs, the rest failed; 1 stopped by max_epochs)"
    )


def test_single_run_has_no_std():
    assert (
        format_summary([make_result(test={"accuracy": 0.7})])
        == "test accuracy 0.7000, validation 0.5000 (1 run)"
    )


def test_run_without_test_scores_shows_validation():
    assert format_summary([make_result()]) == "validation accuracy 0.5000 (1 run)"


def test_option_that_a_stored_run_lacks_differs_only_from_a_non_default_value():
    stored = {"model.name": "gcn", "dataset.name": "demo"}
    defaults = {"trainer.optimizer": "adam", "model.residual": False, "model.norm": "none"}
    assert find_differing_keys([stored, stored | defaults]) == []
    changed = {"trainer.optimizer": "sgd", "model.residual": True, "model.norm": "layer"}
    assert find_differing_keys([stored, stored | changed]) == sorted(changed)
