"""Logging of a run's metrics and options to TensorBoard and `history.csv`."""

import csv
import json
import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from gnn_runner.runs.directory import RunDirectory
from gnn_runner.storage import atomic_file
from gnn_runner.training.checkpoint import EpochMetrics

FLUSH_INTERVAL_SECONDS = 2
EVENT_FILE_PREFIX = "events.out.tfevents."
# File systems limit a name to 255 bytes.
MAX_LABEL_BYTES = 200
# A record of an event file is an 8-byte length, a 4-byte checksum, the data and another checksum.
_LENGTH_BYTES, _FRAMING_BYTES = 8, 16
_HEADER_RECORD_COUNT = 2


class MetricsLogger(ExitStack):
    """Writes the event file and `history.csv`, and closes them on exit.

    It replaces the files of an earlier attempt, because a resumed run logs its restored epochs again.
    `options` are the run's options by dotted key, for TensorBoard's HParams tab.
    """

    def __init__(
        self,
        directory: RunDirectory,
        metric: str,
        options: Mapping[str, Any],
        name: str | None = None,
        tags: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._metric, self._flush_time = metric, time.time()
        _remove_event_files(_find_event_files(directory), directory)
        self._files = (
            self.enter_context(_create_event_path(directory, name, tags).open("wb")),
            self.enter_context(directory.history.open("w", newline="")),
        )
        self._event_writer, self._csv_writer = RecordWriter(self._files[0]), csv.writer(self._files[1])
        self._csv_writer.writerow(["epoch", "train_loss", "val_loss", f"val_{metric}", "seconds"])
        _write_header(self._files[0], directory, options, name, tags)

    def add_epoch(self, epoch: EpochMetrics) -> None:
        """Log one epoch. Its learning rate and training metric go only to TensorBoard, and not if NaN."""
        self._csv_writer.writerow(
            [epoch.number, epoch.train_loss, epoch.val_loss, epoch.val_metric, epoch.seconds]
        )
        self._write_scalars(epoch.number, build_epoch_scalars(epoch, self._metric))

    def add_result(self, best_epoch: int, **splits: Mapping[str, float]) -> None:
        """Log the final metrics of each split at step `best_epoch`."""
        scalars = {
            f"result/{split}_{name}": value
            for split, scores in splits.items()
            for name, value in scores.items()
        }
        self._write_scalars(best_epoch, scalars)

    def _write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        event = Event(step=step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._write_event(event)

    def _write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        self._event_writer.write(event.SerializeToString())
        if event.wall_time - self._flush_time > FLUSH_INTERVAL_SECONDS:
            self._flush_time = event.wall_time
            for file in self._files:
                file.flush()


def build_epoch_scalars(epoch: EpochMetrics, metric: str) -> dict[str, float]:
    """Return the values of `epoch` that are not NaN, by tag. `metric` is the name of the main metric."""
    scalars = {
        "train/loss": epoch.train_loss,
        f"train/{metric}": epoch.train_metric,
        "train/learning_rate": epoch.learning_rate,
        "val/loss": epoch.val_loss,
        f"val/{metric}": epoch.val_metric,
    }
    return {tag: value for tag, value in scalars.items() if not math.isnan(value)}


def relabel_event_file(
    directory: RunDirectory, options: Mapping[str, Any], name: str | None, tags: Sequence[str]
) -> None:
    """Rewrite the event file of a finished run with new labels, unless it has been deleted."""
    if not (paths := _find_event_files(directory)):
        return
    content, offset = paths[0].read_bytes(), 0
    for _ in range(_HEADER_RECORD_COUNT):
        offset += int.from_bytes(content[offset : offset + _LENGTH_BYTES], "little") + _FRAMING_BYTES
    with atomic_file(_create_event_path(directory, name, tags)) as file:
        _write_header(file, directory, options, name, tags)
        file.write(content[offset:])
    _remove_event_files(paths, directory)


def _create_event_path(directory: RunDirectory, name: str | None, tags: Sequence[str]) -> Path:
    """Return a new event file's path. TensorBoard names a run after its directory, so that has the labels."""
    labels = {"name": name, "tags": "+".join(tags)}
    text = ",".join(f"{key}={re.sub(r'[^\w.+-]', '_', value)}" for key, value in labels.items() if value)
    parent = directory.path / text.encode()[:MAX_LABEL_BYTES].decode(errors="ignore")
    parent.mkdir(exist_ok=True)
    return parent / f"{EVENT_FILE_PREFIX}{time.time_ns()}"


def _find_event_files(directory: RunDirectory) -> list[Path]:
    patterns = (f"{parent}{EVENT_FILE_PREFIX}*" for parent in ("", "name=*/", "tags=*/"))
    # Other writers, such as a custom logger's, append a host name.
    return [
        path
        for pattern in patterns
        for path in directory.path.glob(pattern)
        if path.name.removeprefix(EVENT_FILE_PREFIX).isdigit()
    ]


def _remove_event_files(paths: Iterable[Path], directory: RunDirectory) -> None:
    for path in paths:
        path.unlink()
        if path.parent != directory.path:
            with suppress(OSError):
                path.parent.rmdir()


def _write_header(
    file: BinaryIO, directory: RunDirectory, options: Mapping[str, Any], name: str | None, tags: Sequence[str]
) -> None:
    # No experiment summary is written: TensorBoard would use one run's as the columns of all runs.
    # Without any, it shows the union. The trial id prevents it from merging runs into one row.
    hparams = {
        key: value if isinstance(value, str | int | float) else json.dumps(value)
        for key, value in options.items()
    }
    hparams |= {key: value for key, value in {"name": name, "tags": ",".join(tags)}.items() if value}
    summary = hparams_pb(hparams, trial_id=f"{name} {directory.name}" if name else directory.name)
    for event in (Event(file_version="brain.Event:2"), Event(summary=summary)):
        event.wall_time = time.time()
        RecordWriter(file).write(event.SerializeToString())
