"""Print some models' estimated step memory, and the growth of the resident set size that training causes."""

import os
import threading
from functools import partial
from pathlib import Path

import torch

from gnn_runner.data.generated import load_generated
from gnn_runner.nn import EGNNC, GAT, PyGNetwork
from gnn_runner.training.memory_estimation import estimate_step_memory
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer


def train_epoch(model, dataset, config):
    Trainer(model, dataset, config).train_epoch()


def get_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def measure_resident_growth(function):
    """Call `function` while a thread polls the resident set size, and return its largest increase."""
    samples, finished = [get_resident_bytes()], threading.Event()

    def poll_memory():
        while not finished.wait(0.001):
            samples.append(get_resident_bytes())

    thread = threading.Thread(target=poll_memory, daemon=True)
    thread.start()
    function()
    finished.set()
    thread.join()
    return max(samples) - samples[0]


if __name__ == "__main__":
    config, dataset = TrainerSettings(device="cpu"), load_generated(40_000, 500_000)
    for model in (GAT(64, 8, dropout=0.5, attention_dropout=0.5), EGNNC(64, 8), PyGNetwork(64, 8, hidden=8)):
        # A model's first epoch loads kernels and imports modules.
        train_epoch(model, dataset, config)
        estimated_bytes = estimate_step_memory(model, dataset, dataset.graphs[0], config, torch.device("cpu"))
        resident_bytes = measure_resident_growth(partial(train_epoch, model, dataset, config))
        print(type(model).__name__, estimated_bytes, resident_bytes)
