"""Reads the preconditioner and the stability limit from a PyTorch optimiser. The formulas are in C++."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, optim

from ... import _core
from ..._arrays import Array, host_array

# AdamW differs from Adam only in its weight decay, which the limit leaves out.
_METHODS = {
    optim.SGD: "sgd",
    optim.Adam: "adam",
    optim.AdamW: "adam",
    optim.RMSprop: "rmsprop",
    optim.Adagrad: "adagrad",
}


class Stability(NamedTuple):
    """Steps are stable while the top eigenvalue of P^-1 H stays below the limit."""

    limit: float = math.nan
    # The diagonal of P, with 0 for a parameter that does not move. It is empty for the identity.
    preconditioner: Array = np.empty(0)


def unwrapped(optimizer: Any) -> optim.Optimizer:
    """Lightning and Accelerate wrap the user's optimiser."""
    inner = getattr(optimizer, "optimizer", None)
    return unwrapped(inner) if isinstance(inner, optim.Optimizer) else optimizer


def method_of(optimizer: optim.Optimizer) -> str | None:
    """None if the update rule is unknown, as it is for a subclass with a step() of its own."""
    if any(group.get("maximize") for group in optimizer.param_groups):
        return None
    step = inspect.unwrap(type(optimizer).step)
    return next((name for kind, name in _METHODS.items() if inspect.unwrap(kind.step) is step), None)


def _as_option(method: str, group: Mapping[str, Any]) -> str:
    """The group's coefficients as --optimizer takes them."""
    numbers = {key: group[key] for key in ("momentum", "dampening", "alpha", "eps") if key in group}
    if method == "adam":
        numbers = {"beta1": group["betas"][0], "beta2": group["betas"][1], "eps": group["eps"]}
    elif group.get("nesterov"):
        method, numbers = "nesterov", {"momentum": group["momentum"]}
    return method + "".join(f":{key}={float(value)!r}" for key, value in numbers.items())


def _second_moment(group: Mapping[str, Any], state: Mapping[str, Tensor]) -> Tensor:
    key = next(key for key in ("max_exp_avg_sq", "exp_avg_sq", "square_avg", "sum") if key in state)
    moment = state[key].detach().to_dense()
    moment = moment.to(torch.promote_types(moment.dtype, torch.float32))
    return (moment - state["grad_avg"].square()).clamp(min=0) if group.get("centered") else moment


def decay_of(optimizer: optim.Optimizer, parameters: Sequence[Tensor]) -> Array:
    """Each entry's weight decay, where the optimiser adds it to the gradient and so makes it a term of the
    loss. It is empty if there is none. AdamW's decay bypasses the gradient."""
    if method_of(optimizer) is None or isinstance(optimizer, optim.AdamW):
        return np.empty(0)
    decays = {
        id(parameter): 0.0 if group.get("decoupled_weight_decay") else float(group.get("weight_decay", 0))
        for group in optimizer.param_groups
        for parameter in group["params"]
    }
    own = [decays[id(parameter)] for parameter in parameters]
    return np.repeat(own, [parameter.numel() for parameter in parameters]) if any(own) else np.empty(0)


def stability_of(optimizer: optim.Optimizer, parameters: Sequence[Tensor]) -> Stability:
    """The limit is that of the fastest group. A group with a higher limit has its part of P scaled up by
    the ratio of the two, so that one eigenvalue and one limit decide for all groups together."""
    if (method := method_of(optimizer)) is None:
        return Stability()
    groups = {id(parameter): group for group in optimizer.param_groups for parameter in group["params"]}
    # A schedule may begin or end with a rate of 0. There is no limit then, but P still has a meaning.
    stands_still = not any(float(group["lr"]) for group in optimizer.param_groups)
    limits, divisors = [], []
    for parameter in parameters:
        # The state is a defaultdict, to which indexing would add entries.
        group, state = groups[id(parameter)], optimizer.state.get(parameter, {})
        steps = 1 if method == "sgd" else int(state.get("step", 0))
        rate = (1 if stands_still else float(group["lr"])) / (
            1 + max(steps - 1, 0) * group.get("lr_decay", 0)
        )
        limit, divisor = math.inf, np.ones(())
        if steps and rate:
            limit, root_scale, offset = _core.stability_rule(_as_option(method, group), rate, steps)
            if method != "sgd":
                divisor = np.sqrt(host_array(_second_moment(group, state), copy=False)) * root_scale + offset
        limits.append(limit)
        divisors.append(np.broadcast_to(divisor, parameter.shape))
    if (least := min(limits)) == math.inf:
        return Stability()
    reported = math.inf if stands_still else least
    if method == "sgd" and max(limits) == least:
        return Stability(reported)
    scales = [0.0 if limit == math.inf else limit / least for limit in limits]
    parts = [
        np.multiply(x, scale, dtype=np.float64).ravel() for x, scale in zip(divisors, scales, strict=True)
    ]
    return Stability(reported, np.concatenate(parts))
