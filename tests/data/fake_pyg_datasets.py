"""Dataset classes with the interfaces through which PyG and OGB expose predefined splits."""

import torch
from torch_geometric.data import Data, InMemoryDataset

GRAPH_IDS = {"train": range(20), "val": range(20, 25), "test": range(25, 32)}


def make_graphs(graph_ids, node_labels=False):
    """Return four-node graphs whose first feature is the graph's id."""
    return [
        Data(
            x=torch.tensor([[graph_id, 1.0]] * 4),
            edge_index=torch.tensor([[0, 1, 2], [1, 2, 3]]),
            y=torch.tensor([0, 1, 2, 0] if node_labels else [graph_id % 3]),
        )
        for graph_id in graph_ids
    ]


class SplitArgument(list):
    def __init__(self, split="train", node_labels=False):
        super().__init__(make_graphs(GRAPH_IDS[split], node_labels))


class RequiredSplitArgument(list):
    def __init__(self, split):
        super().__init__(make_graphs(GRAPH_IDS[{"train": "train", "valid": "val", "test": "test"}[split]]))


class IgnoredSplitArgument(list):
    def __init__(self, split="train"):
        super().__init__(make_graphs(range(30)))


class MaskSchemeArgument(list):
    def __init__(self, split="public"):
        assert split == "public"
        super().__init__(make_graphs(range(30)))


class TrainArgument(list):
    def __init__(self, train=True):
        super().__init__(make_graphs(GRAPH_IDS["train" if train else "test"]))


class GraphIndices(list):
    def __init__(self, node_labels=False, test_start=25, test_stop=32):
        super().__init__(make_graphs(range(32), node_labels))
        self.test_indices = torch.arange(test_start, test_stop)

    def get_idx_split(self):
        return {"train": torch.arange(20), "valid": torch.arange(20, 25), "test": self.test_indices}


class NodeIndices(GraphIndices):
    def __init__(self):
        super().__init__()
        node_ids = torch.arange(34)[:, None]
        self[:] = [Data(x=node_ids.float(), edge_index=torch.tensor([[0], [1]]), y=node_ids % 3)]


class Processed(InMemoryDataset):
    processed_file_names = "data.pt"

    def __init__(self, root, pre_transform=None):
        super().__init__(root, pre_transform=pre_transform)
        self.load(self.processed_paths[0])

    def process(self):
        self.save(
            list(map(self.pre_transform or Data.clone, make_graphs(range(30)))), self.processed_paths[0]
        )
