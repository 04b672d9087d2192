"""The `predict` subcommand."""

from gnn_runner.api.predict import PredictOptions, PredictRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.startup import initialize_runtime
from gnn_runner.formatting import format_count

OPTIONS_CLASS = PredictOptions


def main(arguments: Arguments) -> int:
    request = PredictRequest(["to=scores.csv", *arguments.overrides], {})
    predictions = request.run(initialize_runtime())
    result, seed_count = predictions.results[0], len(predictions.results)
    source = f"the mean of {seed_count} seeds" if seed_count > 1 else f"seed {result.seed}"
    if result.synthetic:
        source += ", on synthetic data"
    rows = format_count(predictions.row_count, "row")
    print(f"Wrote {rows} to {request.options.to}: {result.model}, {source}.")
    if predictions.embeddings is not None:
        print(f"Wrote embeddings of width {predictions.embeddings.shape[1]} to {request.options.embeddings}.")
    for note in predictions.notes:
        print(note)
    return 0
