"""Formats the output of `--info`: where a command's configs come from."""

from collections.abc import Iterator, Sequence

from hydra.core.default_element import DefaultsTreeNode, InputDefault
from hydra.core.plugins import Plugins
from hydra.types import RunMode

from gnn_runner.config.compose import Composer, format_configs
from gnn_runner.config.schema import ExperimentConfig


def format_info(topic: str, composer: Composer, experiments: Sequence[ExperimentConfig]) -> str:
    """Return the section `topic` of Hydra's `--info`, or every section for "all".

    `composer` has composed `experiments`. Hydra's own `hydra/` configs are omitted, as they have no effect.
    """
    loader, sections = composer.loader, []
    if topic in ("all", "plugins"):
        names = (f"{plugin.__module__}.{plugin.__name__}" for plugin in Plugins.instance().discover())
        sections.append(["Installed Hydra plugins", *sorted(names)])
    if topic in ("all", "searchpath"):
        rows = [(source.provider, source.full_path()) for source in loader.get_sources()]
        sections.append(["Config search path", *_format_table([("Provider", "Search path"), *rows])])
    for selections in composer.used_selections if topic in ("all", "defaults", "defaults-tree") else ():
        defaults = loader.compute_defaults_list(composer.config_name, list(selections), RunMode.RUN)
        suffix = f" for {' '.join(selections)}" if selections else ""
        if topic != "defaults":
            sections.append([f"Defaults tree{suffix}", *_format_tree(defaults.defaults_tree)])
        if topic != "defaults-tree":
            entries = [
                (str(entry.config_path), entry.package or "_global_", entry.parent or "")
                for entry in defaults.defaults
                if not str(entry.config_path).startswith("hydra/")
            ]
            sections.append(
                [f"Defaults list{suffix}", *_format_table([("Config path", "Package", "Parent"), *entries])]
            )
    if topic in ("all", "config"):
        sections.append(["Config", *format_configs(experiments).splitlines()])
    return "\n".join(f"{title}:\n" + "".join(f"  {line}\n" for line in lines) for title, *lines in sections)


def _format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _format_tree(tree: DefaultsTreeNode | InputDefault, depth: int = 0) -> Iterator[str]:
    node, children = (tree.node, tree.children or []) if isinstance(tree, DefaultsTreeNode) else (tree, [])
    if not node.is_virtual():
        if node.is_deleted() or not node.get_name():
            return
        if (path := "_self_" if node.is_self() else node.get_config_path()).startswith("hydra/"):
            return
        yield "  " * depth + path
        depth += 1
    for child in children:
        yield from _format_tree(child, depth)
