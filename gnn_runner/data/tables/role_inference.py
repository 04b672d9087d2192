"""Opens the tables of `dataset=table`, and finds their node types and the columns that have a role."""

from collections.abc import Collection, Mapping, Sequence

import duckdb

from gnn_runner.data.tables.config import (
    ENDPOINT_NAMES,
    ENDPOINT_SUFFIXES,
    ID_NAMES,
    EdgeTableOptions,
    TableDatasetConfig,
    TableOptions,
)
from gnn_runner.data.tables.ids import get_option_prefix
from gnn_runner.data.tables.names import (
    ID_NAME,
    INDEX_NAME,
    find_default_column,
    normalize_header_name,
    normalize_name,
    parse_name_list,
    resolve_entity_columns,
)
from gnn_runner.data.tables.schema import (
    DEFAULT_NODE_TYPE,
    ColumnRoles,
    EdgeTableRoles,
    NodeTableRoles,
    TypedTables,
)
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.data.tables.type_checks import are_different_entities
from gnn_runner.errors import InputError, suggest_names


def open_tables(
    config: TableDatasetConfig, connection: duckdb.DuckDBPyConnection
) -> tuple[dict[str, SourceTable], ColumnRoles]:
    """Return the tables by name, in the order of `ColumnRoles.tables`, and the columns that have a role."""

    def open_table(name: str, options: TableOptions, expected_names: Sequence[str]) -> SourceTable:
        text_options = config.get_text_options(expected_names, parse_name_list(options.columns))
        return SourceTable(connection, f"dataset.{name}", options.path, text_options)

    config.validate_tables()
    edges = {
        name: open_table(name, options, _list_endpoint_names(options))
        for name, options in config.edge_tables.items()
    }
    entity_names = [entry.rsplit(":", 1)[0] for entry in parse_name_list(config.entity_columns)]
    nodes = {
        name: open_table(name, options, [*([options.id] if options.id else ID_NAMES), *entity_names])
        for name, options in config.node_tables.items()
    }
    config.validate_separator(*nodes.values(), *edges.values())
    labelled_table, labels = config.find_labels(nodes, edges)
    time = _find_time_column(config, nodes, edges, labelled_table)
    edge_tables = [_find_edge_roles(name, table, config.edge_tables[name]) for name, table in edges.items()]
    node_tables = _find_node_roles(config, nodes, edge_tables, time)
    edge_tables = [_set_default_types(table, node_tables) for table in edge_tables]
    node_tables.sort(key=lambda table: table.name != labelled_table)
    edge_tables.sort(key=lambda table: table.name != labelled_table)
    is_typed = (
        any("." in name for name in (*nodes, *edges))
        or any(table.entity_types for table in node_tables)
        or any(table.source_type != table.target_type for table in edge_tables)
    )
    typed_tables = TypedTables(
        nodes=node_tables, edges=edge_tables, exact_entities=bool(config.exact_entities)
    )
    roles = ColumnRoles(
        id=node_tables[0].id if nodes else None,
        source=edge_tables[0].source if edges else None,
        target=edge_tables[0].target if edges else None,
        labelled="nodes" if labelled_table in nodes else "edges",
        labels=labels,
        time=time,
        dated_nodes=bool(nodes) and node_tables[0].is_dated,
        node_columns=node_tables[0].columns if nodes else [],
        edge_columns=edge_tables[0].columns if edges else [],
        typed_tables=typed_tables if is_typed else None,
    )
    _validate_roles(roles)
    if not edges and {r.target_type for r in roles.relations}.isdisjoint(t.node_type for t in node_tables):
        config.validate_unused(("check_join",), "if no column refers to the ids of a node table")
    return {name: (nodes | edges)[name] for name in roles.tables}, roles


def _find_time_column(
    config: TableDatasetConfig,
    nodes: Mapping[str, SourceTable],
    edges: Mapping[str, SourceTable],
    labelled_table: str,
) -> str | None:
    """Return the spelling of `dataset.time`, which every edge table and the labelled table must have."""
    if not config.time:
        return None
    names = [table.require_column(config.time, "dataset.time") for table in edges.values()]
    if labelled_table in nodes:
        error_prefix = "dataset.time must be in both tables" if edges else "dataset.time"
        names.append(nodes[labelled_table].require_column(config.time, error_prefix))
    return names[0]


def _list_endpoint_pairs(options: EdgeTableOptions) -> list[tuple[str, str]]:
    if options.source_type and options.target_type:
        return [*ENDPOINT_NAMES, (options.source_type, options.target_type)]
    return list(ENDPOINT_NAMES)


def _list_endpoint_names(options: EdgeTableOptions) -> list[str]:
    pairs = _list_endpoint_pairs(options)
    default_names = [name + suffix for pair in pairs for name in pair for suffix in ENDPOINT_SUFFIXES]
    return [*filter(None, [options.source, options.target]), *default_names]


def _find_edge_roles(name: str, edges: SourceTable, options: EdgeTableOptions) -> EdgeTableRoles:
    """Find the endpoint columns. The types are empty strings if `options` has none."""
    prefix = get_option_prefix(name)
    if bool(options.source_type) != bool(options.target_type):
        raise InputError(f"{prefix}source_type and {prefix}target_type go together.")
    configured_names = [
        column and edges.require_column(column, f"{prefix}{key}")
        for key, column in (("source", options.source), ("target", options.target))
    ]
    for pair in _list_endpoint_pairs(options):
        source, target = (
            configured_name or find_default_column(edges, [stem + suffix for suffix in ENDPOINT_SUFFIXES])
            for configured_name, stem in zip(configured_names, pair, strict=True)
        )
        if source and target and source != target:
            return EdgeTableRoles(
                name=name,
                source=source,
                target=target,
                source_type=options.source_type or "",
                target_type=options.target_type or "",
                columns=parse_name_list(options.columns),
            )
    type_hint = ""
    if not options.source_type and any(
        are_different_entities(edges.names[0], other) for other in edges.names
    ):
        type_hint = f"For two types of node, also set {prefix}source_type and {prefix}target_type. "
    raise InputError(
        f"No endpoint columns were found in {edges.file}. Set {prefix}source=NAME {prefix}target=NAME, "
        f"from {_format_column_names(edges)}. {type_hint}If the file has no header, name its columns with "
        f"{edges.names_key}=source,target,..."
    )


def _find_node_roles(
    config: TableDatasetConfig,
    nodes: Mapping[str, SourceTable],
    edge_tables: Sequence[EdgeTableRoles],
    time: str | None,
) -> list[NodeTableRoles]:
    """Find each node table's type, id column and entity columns."""
    # For each type that an edge table names, the likely names of its id column.
    id_names: dict[str, list[str]] = {}
    for table in edge_tables:
        for node_type, column in (table.source_type, table.source), (table.target_type, table.target):
            if node_type:
                id_names.setdefault(node_type, [f"{node_type}_id", node_type]).append(column)
    entity_columns = resolve_entity_columns(config.entity_columns or [], nodes)
    node_types = {
        name: name.partition(".")[2] or _find_single_type(table, config.id, id_names, entity_columns[name])
        for name, table in nodes.items()
    }
    entity_types = _find_entity_types(entity_columns, [*node_types.values(), *id_names])
    untyped_sources = [table.source for table in edge_tables if not table.source_type]
    node_tables = []
    for name, source in nodes.items():
        node_type, options = node_types[name], config.node_tables[name]
        references = [*id_names.get(node_type, [])[2:], *untyped_sources]
        references += [key for types in entity_types.values() for key in types if types[key] == node_type]
        # In the table of its own type, an entity column can be the id. `referrer:account` is not, unless
        # another table has that column too.
        columns = [
            column
            for column, entity_type in entity_types[name].items()
            if entity_type != node_type or (entity_columns[name][column] and references.count(column) == 1)
        ]
        type_names = [] if node_type == DEFAULT_NODE_TYPE else [f"{node_type}_id", node_type]
        default_names = ["id", *type_names, *(references if type_names else ()), *ID_NAMES]
        id_column = _find_id_column(name, source, options.id, default_names, columns, references)
        node_tables.append(
            NodeTableRoles(
                name=name,
                node_type=node_type,
                id=id_column,
                is_dated=bool(time and source.find_column(time)),
                columns=parse_name_list(options.columns),
                entity_types={key: value for key, value in entity_types[name].items() if key != id_column},
            )
        )
    return node_tables


def _find_single_type(
    nodes: SourceTable,
    id_option: str | None,
    id_names: Mapping[str, list[str]],
    entity_columns: Collection[str],
) -> str:
    """Return the type that `dataset.nodes=FILE` lists: the only one, or the one that names its id column."""
    if len(id_names) <= 1:
        return next(iter(id_names), DEFAULT_NODE_TYPE)
    columns = [nodes.require_column(id_option, "dataset.id")] if id_option else nodes.names
    normalized_columns = {normalize_header_name(name) for name in columns if name not in entity_columns}
    node_types = [
        node_type
        for node_type, names in id_names.items()
        if not normalized_columns.isdisjoint(map(normalize_header_name, names))
    ]
    if len(node_types) != 1:
        raise InputError(
            f"dataset.nodes: {nodes.file} could list nodes of type {' or '.join(node_types or id_names)}. "
            f"Name its type, as in dataset.nodes.{next(iter(node_types or id_names))}={nodes.file}."
        )
    return node_types[0]


def _find_entity_types(
    entity_columns: Mapping[str, Mapping[str, str]], node_types: Collection[str]
) -> dict[str, dict[str, str]]:
    """Complete the result of `resolve_entity_columns`. device_id has any existing type device."""
    spellings = {normalize_name(name): name for name in node_types}

    def find_type(column: str, configured_type: str) -> str:
        name = normalize_header_name(column)
        matches = (t for t in node_types if name in map(normalize_header_name, (t, f"{t}_id")))
        node_type = configured_type or next(matches, column)
        return spellings.setdefault(normalize_name(node_type), node_type)

    return {
        name: {column: find_type(column, node_type) for column, node_type in columns.items()}
        for name, columns in entity_columns.items()
    }


def _find_id_column(
    name: str,
    nodes: SourceTable,
    id_option: str | None,
    default_names: Sequence[str],
    entity_columns: Collection[str],
    references: Sequence[str],
) -> str | None:
    """Return the id column of the table `name`. It is optional if there are no `references` to its rows."""
    key = f"{get_option_prefix(name)}id"
    if id_option:
        if (column := nodes.require_column(id_option, key)) in entity_columns:
            raise InputError(f"The column {column} cannot be {key} and also in dataset.entity_columns.")
        return column
    candidates = filter(None, (find_default_column(nodes, [default_name]) for default_name in default_names))
    columns = [column for column in candidates if column not in entity_columns]
    if references:
        if columns:
            return columns[0]
        raise InputError(
            f"No id column for {references[0]} was found in {nodes.file}. Set {key} to one of "
            f"{_format_column_names(nodes)}. If the file has no header, name its columns with "
            f"{nodes.names_key}=id,..."
        )
    # In a table of transactions, account_id repeats and transaction_id does not.
    columns += [column for column in nodes.names if ID_NAME.search(column) and column not in entity_columns]
    columns = [column for column in columns if not INDEX_NAME.fullmatch(column)]
    return next((column for column in columns if column.lower() == "id" or _is_unique(nodes, column)), None)


def _is_unique(table: SourceTable, column: str) -> bool:
    return table.query_aggregate(f"count(DISTINCT {table.get_column_sql(column)})") == (len(table),)


def _set_default_types(table: EdgeTableRoles, node_tables: Sequence[NodeTableRoles]) -> EdgeTableRoles:
    """Give an edge table without types the type of the only node table."""
    if table.source_type:
        return table
    if len(node_tables) > 1:
        prefix = get_option_prefix(table.name)
        raise InputError(
            f"Set {prefix}source_type and {prefix}target_type, the node types of the columns {table.source} "
            f"and {table.target}. The node tables are {', '.join(t.node_type for t in node_tables)}."
        )
    node_type = node_tables[0].node_type if node_tables else DEFAULT_NODE_TYPE
    return table.model_copy(update={"source_type": node_type, "target_type": node_type})


def _validate_roles(roles: ColumnRoles) -> None:
    table = roles.tables[roles.labelled_table]
    if isinstance(table, NodeTableRoles):
        id_names = [table.id, *table.entity_types]
    else:
        id_names = [table.source, table.target]
    if conflict := next((name for name in roles.labels if name in (*id_names, roles.time)), None):
        raise InputError(f"The column {conflict} cannot be the label and also an id or the time.")
    if not roles.relations:
        raise InputError("dataset.entity_columns names no column other than the id, so there are no edges.")
    spellings: dict[str, str] = {}
    for node_type in roles.node_types:
        if (spelling := spellings.setdefault(normalize_name(node_type), node_type)) != node_type:
            raise InputError(f"The node types {spelling} and {node_type} differ only in letter case.")
    used_types = {name: None for r in roles.relations for name in (r.source_type, r.target_type)}
    for table in roles.node_tables:
        if table.node_type not in used_types:
            raise InputError(
                f"dataset.{table.name}: no edge table or entity column has the node type {table.node_type}. "
                f"{suggest_names(table.node_type, used_types)}"
            )


def _format_column_names(table: SourceTable) -> str:
    return ", ".join(repr(name[:40]) for name in table.names[:12]) + ", ..." * (len(table.names) > 12)
