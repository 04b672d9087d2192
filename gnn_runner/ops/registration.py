"""Registration of a kernel launcher as a `torch.library` operator, whose arguments are flat tensor lists."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.masks import DropoutMask
from gnn_runner.ops.sorted_segments import SortedEntries, SortedSegments


class _ArgumentType(NamedTuple):
    """The schema of an argument, and the conversions to and from the value that the operator takes."""

    schema: str
    flatten: Callable[[Any], Any] = lambda value: value
    unflatten: Callable[[Any], Any] = lambda value: value


def _flatten_graph(graph: CsrGraph) -> list[Tensor]:
    transposed, order = graph.transposed
    return [graph.offsets, graph.senders, transposed.offsets, transposed.senders, order]


def _unflatten_graph(tensors: list[Tensor]) -> CsrGraph:
    offsets, senders, transposed_offsets, transposed_senders, order = tensors
    graph = CsrGraph(offsets, senders, transposed_offsets.shape[0] - 1)
    vars(graph)["transposed"] = CsrGraph(transposed_offsets, transposed_senders, graph.num_receivers), order
    return graph


def _flatten_mask(mask: Any) -> list[Tensor]:
    constants = torch.tensor([mask.threshold, mask.scale], dtype=torch.float64, device="cpu")
    return [torch.stack([mask.shift, mask.salt]), constants]


def _unflatten_mask(tensors: list[Tensor]) -> DropoutMask:
    (shift, salt), (threshold, scale) = tensors[0].tolist(), tensors[1].tolist()
    return DropoutMask(shift, salt, int(threshold), scale)


_ARGUMENT_TYPES: dict[Any, _ArgumentType] = {
    Tensor: _ArgumentType("Tensor"),
    Tensor | None: _ArgumentType("Tensor?"),
    bool: _ArgumentType("bool"),
    int: _ArgumentType("SymInt"),
    float: _ArgumentType("float"),
    float | None: _ArgumentType("float?"),
    CsrGraph: _ArgumentType("Tensor[]", _flatten_graph, _unflatten_graph),
    DropoutMask: _ArgumentType("Tensor[]", _flatten_mask, _unflatten_mask),
    SortedSegments: _ArgumentType(
        "Tensor[]",
        lambda segments: [segments.offsets, *segments.receivers, *segments.senders],
        lambda tensors: SortedSegments(tensors[0], SortedEntries(*tensors[1:4]), SortedEntries(*tensors[4:])),
    ),
}


def register_operator(
    launcher: Callable[..., Any], allocate_outputs: Callable[..., Any]
) -> Callable[..., Any]:
    """Register `launcher` as an operator, and return a function with the same arguments that calls it.

    Args:
        launcher: Returns new tensors, and modifies no argument.
        allocate_outputs: Returns empty tensors with the shapes of the launcher's results. Its name and
            annotations define the operator's name and schema. It receives None for a `DropoutMask`.
    """
    signature = inspect.signature(allocate_outputs)
    argument_types = [_ARGUMENT_TYPES[parameter.annotation] for parameter in signature.parameters.values()]
    output_annotations = getattr(signature.return_annotation, "__args__", [Tensor])
    arguments = (
        f"{kind.schema} {name}" for kind, name in zip(argument_types, signature.parameters, strict=True)
    )
    outputs = (_ARGUMENT_TYPES[annotation].schema for annotation in output_annotations)

    def launch_kernel(*values: Any) -> Any:
        # A compiled graph may pass tensors that require gradients, which NumPy rejects.
        with torch.no_grad():
            result = launcher(
                *(kind.unflatten(value) for kind, value in zip(argument_types, values, strict=True))
            )
        if isinstance(result, Tensor):
            return result.contiguous()
        return tuple(None if tensor is None else tensor.contiguous() for tensor in result)

    def allocate_fake_outputs(*values: Any) -> Any:
        return allocate_outputs(
            *(
                None if kind is _ARGUMENT_TYPES[DropoutMask] else kind.unflatten(value)
                for kind, value in zip(argument_types, values, strict=True)
            )
        )

    names = list(signature.parameters)

    def call_operator(*positional: Any, **keywords: Any) -> Any:
        values = [*positional, *[keywords[name] for name in names[len(positional) :]]]
        return operator(*[kind.flatten(value) for kind, value in zip(argument_types, values, strict=True)])

    operator = torch.library.custom_op(
        f"gnn_runner::{allocate_outputs.__name__}",
        launch_kernel,
        mutates_args=(),
        schema=f"({', '.join(arguments)}) -> ({', '.join(outputs)})",
    )
    operator.register_fake(allocate_fake_outputs)
    return call_operator
