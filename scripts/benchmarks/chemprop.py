"""Train D-MPNN with gnn-run and with the chemprop package, on one split of Lipophilicity.

Both sides run as whole commands on the CPU with their default settings, and keep the epoch with the lowest
validation loss. A seed changes the weights and the batches, but not the split. gnn-run's kernels are compiled
beforehand, and its cache has the parsed molecules. chemprop parses them in every run.
"""

import argparse
import csv
import math
import statistics
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.measurement import GNN_RUN, print_header, print_row, read_results, time_command
from gnn_runner.data.dataset import SPLITS
from gnn_runner.data.moleculenet import load_moleculenet

WARMUP_EPOCHS = 2


class Measurement(NamedTuple):
    val_rmse: float
    test_rmse: float
    epoch_seconds: float
    command_seconds: float


def export_split(path: Path, split_seed: int) -> None:
    """Write the columns `smiles`, `logd` and `split` of gnn-run's random split to `path`."""
    dataset = load_moleculenet("lipophilicity", split_seed=split_seed, featurizer="chemprop")
    split_names = [SPLITS[index] for index in dataset.get_set_indices()]
    rows = zip(dataset.row_names, dataset.graphs[0].y[:, 0].numpy(), split_names, strict=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("smiles", "logd", "split"), *rows])


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def get_warmup_epochs(options: argparse.Namespace) -> int:
    """Return the recipe's warm-up, which is shortened for a trial that has no more epochs than that."""
    return min(WARMUP_EPOCHS, options.epochs - 1)


def compute_epoch_seconds(end_times: list[float]) -> float:
    """Return the median interval between the ends of the epochs, or NaN if there is only one."""
    return statistics.median([end - start for start, end in pairwise(end_times)] or [math.nan])


def measure_gnn_run(
    options: argparse.Namespace, table: Path, output_directory: Path, seed: int
) -> Measurement:
    seconds = time_command(
        *(GNN_RUN, "model=dmpnn", "dataset=lipophilicity", f"dataset.split_seed={options.split_seed}"),
        *(f"trainer.max_epochs={options.epochs}", f"trainer.warmup_epochs={get_warmup_epochs(options)}"),
        *("trainer.device=cpu", f"seed={seed}", f"out={output_directory}"),
        core_count=options.cores,
    )
    (result,), (history,) = read_results(output_directory), output_directory.rglob("history.csv")
    end_times = [float(row["seconds"]) for row in read_rows(history)]
    return Measurement(
        result["val"]["rmse"], result["test"]["rmse"], compute_epoch_seconds(end_times), seconds
    )


def measure_chemprop(
    options: argparse.Namespace, table: Path, output_directory: Path, seed: int
) -> Measurement:
    seconds = time_command(
        *(options.executable, "train", f"--data-path={table}", f"--output-dir={output_directory}"),
        *("--smiles-columns=smiles", "--target-columns=logd", "--splits-column=split"),
        *(f"--epochs={options.epochs}", f"--warmup-epochs={get_warmup_epochs(options)}"),
        *("--accelerator=cpu", f"--pytorch-seed={seed}", f"--data-seed={seed}"),
        core_count=options.cores,
    )
    rows = read_rows(table)
    train_labels, test_labels = (
        [float(row["logd"]) for row in rows if row["split"] == split] for split in ("train", "test")
    )
    (prediction_file,) = output_directory.rglob("test_predictions.csv")
    predictions = [float(row["logd"]) for row in read_rows(prediction_file)]
    test_rmse = math.dist(predictions, test_labels) / math.sqrt(len(test_labels))
    # The first event file is that of training. Its loss is the MSE of the standardized labels.
    event_file = min(output_directory.rglob("events.out.tfevents.*"))
    losses = EventAccumulator(str(event_file)).Reload().Scalars("val_loss")
    val_rmse = math.sqrt(min(loss.value for loss in losses)) * statistics.pstdev(train_labels)
    return Measurement(
        val_rmse, test_rmse, compute_epoch_seconds([loss.wall_time for loss in losses]), seconds
    )


SIDES: dict[str, Callable[[argparse.Namespace, Path, Path, int], Measurement]] = {
    "gnn-run": measure_gnn_run,
    "chemprop": measure_chemprop,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("executable", nargs="?", help="the path of the chemprop command")
    parser.add_argument("--sides", nargs="+", choices=list(SIDES), default=list(SIDES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--split-seed", type=int, default=0)
    parser.add_argument("--cores", type=int, help="limit each command to this many cores")


def run_benchmark(options: argparse.Namespace) -> None:
    if "chemprop" in options.sides and not (options.executable and Path(options.executable).is_file()):
        raise SystemExit("Pass the path of the chemprop command, or --sides gnn-run.")
    measurements: dict[str, list[Measurement]] = {side: [] for side in options.sides}
    print_header("Side", "Seed", "Validation RMSE", "Test RMSE", "Epoch, s", "Command, s")
    with tempfile.TemporaryDirectory() as directory:
        export_split(table := Path(directory, "lipophilicity.csv"), options.split_seed)
        # Fills the caches of data and of compiled kernels.
        overrides = "model=dmpnn", "dataset=lipophilicity", "trainer.max_epochs=1", "trainer.warmup_epochs=0"
        time_command(GNN_RUN, *overrides, "trainer.device=cpu", f"out={directory}/warmup")
        for seed in dict.fromkeys(options.seeds):
            for side, samples in measurements.items():
                samples.append(SIDES[side](options, table, Path(directory, f"{side}-{seed}"), seed))
                print_row([side, str(seed), *(f"{value:.3f}" for value in samples[-1])])
    for side, samples in measurements.items():
        if len(samples) > 1:
            columns = zip(*samples, strict=True)
            print_row([side, "mean ± SD", *map(format_spread, columns)])


def format_spread(values: tuple[float, ...]) -> str:
    if any(map(math.isnan, values)):
        return "nan"
    return f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"
