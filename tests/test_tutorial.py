from tests.table_fixtures import read_csv
from tests.tutorials import run_tutorial


def test_tutorial_runs_as_written(gnn_run, tmp_path):
    output = run_tutorial("tutorial.md", gnn_run)
    for text in "frozen probably leaks the label", "Does the graph help? Yes", "Wrote 20 rows":
        assert text in output
    accounts, scores = read_csv(tmp_path / "days/2024-03-02.csv"), read_csv(tmp_path / "march-2.csv")
    assert [row["id"] for row in scores] == [row["id"] for row in accounts]
    hits = [account for account, score in zip(accounts, scores, strict=True) if score["prediction"] == "yes"]
    assert hits == [row for row in accounts if int(row["device"][1:]) in range(0, 100, 2)]
    lines = [line.split() for line in output.partition("The edges that matter most")[2].splitlines()]
    first, *others = (set(cells) for cells in lines if cells and cells[0].isdecimal())
    assert {hits[0]["id"], hits[0]["device"]} <= first
    assert any({hits[0]["device"], "yes"} <= cells for cells in others)
    assert "data:image/svg+xml" in (tmp_path / "why.html").read_text(encoding="utf-8")
