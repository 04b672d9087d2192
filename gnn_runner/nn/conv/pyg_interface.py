"""The part of PyG's `MessagePassing` interface that `to_hetero` and the explainers use."""

from typing import Any, NoReturn

from torch import Tensor
from torch_geometric.nn import MessagePassing

from gnn_runner.errors import InputError


class FusedMessagePassing(MessagePassing):
    """Identify a layer that stores no messages as a graph layer, which PyG detects with `isinstance`."""

    def __init__(self) -> None:
        super().__init__(aggr=None)

    @property
    def explain_message(self) -> Any:
        """The method of the base class, which is never called here. `GraphMaskExplainer` replaces it."""
        return super().explain_message

    @explain_message.setter
    def explain_message(self, method: Any) -> None:
        self._reject_message_access()

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Skip PyG's code generation for `propagate`, which these layers never call."""

    def get_edge_mask(self) -> Tensor:
        """Return the explainer's factor for each column of `edge_index`. Requires `explain` to be set."""
        if self._edge_mask is None:
            self._reject_message_access()
        return self._edge_mask.sigmoid() if self._apply_sigmoid else self._edge_mask

    def reject_edge_mask(self) -> NoReturn:
        """Raise the error of a layer that cannot apply an explainer's edge mask."""
        raise InputError(
            f"{type(self).__name__} does not support edge masks. Set the explainer's edge_mask_type=None."
        )

    def reject_bipartite_input(self) -> NoReturn:
        """Raise the error of a layer that requires the same source and destination nodes."""
        raise InputError(
            f"{type(self).__name__} does not support bipartite input, such as an edge type between two node "
            "types. Use GATLayer or SageLayer."
        )

    def call_message_hooks(self, arguments: dict[str, Tensor]) -> None:
        """Pass the per-edge `arguments` to the message hooks, which can read them but have no messages."""
        for hook in self._message_forward_hooks.values():
            if hook(self, (arguments,), None) is not None:
                self._reject_message_access()

    def _reject_message_access(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            f"{type(self).__name__} stores no per-edge messages, so it has no propagate(), and no hook or "
            "explainer can read or replace them. Use register_forward_hook, or an explainer's edge mask."
        )

    propagate = _reject_message_access
    register_propagate_forward_pre_hook = register_propagate_forward_hook = _reject_message_access
    register_aggregate_forward_pre_hook = register_aggregate_forward_hook = _reject_message_access
    register_edge_update_forward_pre_hook = register_edge_update_forward_hook = _reject_message_access
    register_message_and_aggregate_forward_pre_hook = _reject_message_access
    register_message_and_aggregate_forward_hook = _reject_message_access
    register_message_forward_pre_hook = _reject_message_access
