"""Construction of the optimizer from the trainer's options."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gnn_runner.nn import get_encoder, get_first_layer
from gnn_runner.nn.ensemble import get_members
from gnn_runner.training.settings import TrainerSettings


class FusedAdam(torch.optim.Adam):
    """Apply torch's fused Adam or AdamW, with its state and hooks, to parameters of one device and dtype.

    The base class guards its methods against `torch.compile`. That imports `torch._dynamo`, which takes over
    a second, and on a small model the checks of `step` take longer than the update.
    """

    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    state_dict = inspect.unwrap(torch.optim.Adam.state_dict)
    load_state_dict = inspect.unwrap(torch.optim.Adam.load_state_dict)

    def __init__(self, groups: list[dict[str, Any]], lr: float, decoupled_weight_decay: bool) -> None:
        super().__init__(groups, lr, fused=True, decoupled_weight_decay=decoupled_weight_decay)

    @staticmethod
    def profile_hook_step(step: Callable[..., Any]) -> Callable[..., Any]:
        """Use torch's wrapper of `step`, which costs as much as `step`, only if the optimizer has hooks."""
        hooked_step = torch.optim.Optimizer.profile_hook_step(step)

        def dispatch_step(optimizer: "FusedAdam") -> None:
            has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
            (hooked_step if has_hooks else step)(optimizer)

        return dispatch_step

    def step(self) -> None:  # type: ignore[override]
        """Update the parameters that have a gradient."""
        for group in self.param_groups:
            # The parameters, gradients, both moments, AMSGrad's maxima and the step counts.
            tensor_lists: tuple[list[Tensor], ...] = [], [], [], [], [], []
            self._init_group(group, *tensor_lists)
            if not tensor_lists[0]:
                continue
            update = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
            with torch.no_grad():
                torch._foreach_add_(tensor_lists[-1], 1)
                update(
                    *tensor_lists,
                    lr=group["lr"],
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    weight_decay=group["weight_decay"],
                    eps=group["eps"],
                    amsgrad=False,
                    maximize=False,
                )

    def zero_grad(self) -> None:  # type: ignore[override]
        """Set every gradient to None."""
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None


def build_optimizer(model: nn.Module, config: TrainerSettings) -> torch.optim.Optimizer:
    """Build `config.optimizer` for `model`, which must already be on its device."""
    groups = _build_parameter_groups(model, config)
    if config.optimizer == "sgd":
        # The fused version requires that every parameter gets its first gradient in the same step.
        return torch.optim.SGD(groups, lr=config.lr, momentum=config.momentum, foreach=True)
    is_decoupled = config.optimizer == "adamw"
    if len({parameter.dtype for parameter in model.parameters()}) > 1:
        return torch.optim.Adam(groups, config.lr, fused=True, decoupled_weight_decay=is_decoupled)
    return FusedAdam(groups, config.lr, is_decoupled)


def _build_parameter_groups(model: nn.Module, config: TrainerSettings) -> list[dict[str, Any]]:
    """Group the parameters by weight decay."""
    parameters_by_decay = defaultdict(list)
    for member in get_members(model):
        decays = _find_weight_decays(member, config)
        for parameter in member.parameters():
            parameters_by_decay[decays.get(parameter, 0.0)].append(parameter)
    return [{"params": group, "weight_decay": decay} for decay, group in parameters_by_decay.items()]


def _find_weight_decays(model: nn.Module, config: TrainerSettings) -> dict[nn.Parameter, float]:
    """Return the decayed parameters' coefficients. The encoder's overrides take precedence over `config`."""
    scope = get_first_layer(model) if config.decayed == "first_layer" else model
    exclude_biases = config.decayed == "weights"
    decayed = [p for name, p in scope.named_parameters() if not (exclude_biases and name.endswith("bias"))]
    return dict.fromkeys(decayed, config.weight_decay) | get_encoder(model).get_weight_decay_overrides()
