"""`dataset=table`: loads a user's node and edge tables as a dataset."""

from collections.abc import Mapping
from typing import Any

import torch

from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.data.links import LINK_TASK, build_link_fields
from gnn_runner.data.tables.archive import TableFile
from gnn_runner.data.tables.config import TableDatasetConfig
from gnn_runner.data.tables.labels import Labels
from gnn_runner.data.tables.link_splitting import LinkTableConfig
from gnn_runner.data.tables.links import build_link_graphs
from gnn_runner.data.tables.preprocessor import Preprocessor
from gnn_runner.data.tables.role_inference import open_tables
from gnn_runner.data.tables.schema import RELATION_FEATURE, qualify_column
from gnn_runner.data.tables.schema_inference import TableAnalysis, infer_schema
from gnn_runner.data.tables.selection import MAX_CATEGORIES
from gnn_runner.data.tables.source import open_database
from gnn_runner.errors import InputError
from gnn_runner.storage import compute_digest


def load_table(*, shuffle_edge_features: bool = False, **arguments: Any) -> Dataset:
    """Load the tables as one graph for each snapshot. The arguments are fields of `TableDatasetConfig`."""
    config = create_table_config(arguments | {"shuffle_edge_features": shuffle_edge_features})
    with open_database() as connection:
        analysis = infer_schema(config, *open_tables(config, connection))
        files = _create_table_files(analysis)
    errors, labels = tuple(analysis.find_errors()), analysis.labels
    fields: dict[str, Any]
    if labels:
        preprocessor = Preprocessor.fit(analysis)
        fields = _build_label_fields(preprocessor, analysis, labels) | {"validation_errors": errors}
    elif errors:
        raise InputError(errors[0])
    else:
        preprocessor, graphs = build_link_graphs(analysis, config.split_seed)
        fields = build_link_fields(graphs)
    schema, source_digest = preprocessor.schema, compute_digest(file.digest.encode() for file in files)
    dataset = Dataset(
        **fields,
        directed=True,
        preprocessing={"table": schema.hash_categories(source_digest).model_dump()},
        notes=tuple(analysis.generate_notes()),
        source_digest=source_digest,
        top_k=config.top_k,
        edge_names=tuple(schema.channel_names),
        node_types=tuple(schema.node_types),
        relations=tuple(schema.relations),
        edge_categories={
            name: channels for name, channels in schema.edge_categories.items() if name != RELATION_FEATURE
        },
        merged_edge_categories={
            qualify_column(table.name, profile.name): profile.category_count
            for table in schema.layout.edge_tables
            for profile in analysis.profiles[table.name]
            if profile.category_count > MAX_CATEGORIES["edges"] and not config.max_edge_categories
        },
        split_name=analysis.split.name,
        **analysis.split.get_dataset_fields(),
        files=files,
    )
    return dataset if schema.directed else dataset.symmetrized


load_table.splits_links = True  # type: ignore[attr-defined]


def create_table_config(arguments: Mapping[str, Any]) -> TableDatasetConfig:
    """Validate the `arguments` of `load_table`."""
    return (LinkTableConfig if arguments.get("task") == LINK_TASK else TableDatasetConfig)(**arguments)


def _build_label_fields(
    preprocessor: Preprocessor, analysis: TableAnalysis, labels: Labels
) -> dict[str, Any]:
    """Return the fields of a row-level `Dataset` that depend on its labels."""
    y, set_indices = torch.from_numpy(labels.y), torch.from_numpy(analysis.split.set_indices)
    label_features = preprocessor.label_features
    graphs = tuple(
        snapshot.graph.update({"y": y[snapshot.rows], **create_split_masks(set_indices[snapshot.rows])})
        for snapshot in preprocessor.transform(analysis.tables, analysis.split.set_indices >= 0)
    )
    return {
        "graphs": graphs,
        "task": labels.task,
        "classes": labels.classes,
        "level": "row",
        "negative_class": labels.negative_class,
        "label_feature_names": tuple(label_features.names if label_features else ()),
    }


def _create_table_files(analysis: TableAnalysis) -> tuple[TableFile, ...]:
    roles, columns = analysis.schema.layout, analysis.schema.get_used_columns()
    columns[roles.labelled_table] += roles.labels
    return tuple(
        TableFile.from_table(
            table, columns[name], analysis.split.set_indices if name == roles.labelled_table else None
        )
        for name, table in analysis.tables.by_name.items()
    )
