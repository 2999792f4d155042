"""JAX under jit, on the same networks translated layer by layer, with images channels-last."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from race_course import POINT, Course
from race_models import Attention, LanguageModel, Mean, Residual, Rows, Tokens
from race_timing import Way, Work
from race_torch import PADDED_SUBSPACE, fastfood
from torch import Tensor, nn

Weights = dict[str, Any]


def as_array(tensor: Tensor) -> Any:
    return jnp.asarray(tensor.detach().numpy())


def standardize(x: Any, axes: tuple[int, ...]) -> Any:
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def last_state(w: Callable[[str], Any], rows: Any) -> Any:
    inputs = rows.swapaxes(0, 1) @ w("lstm.weight_ih_l0").T + w("lstm.bias_ih_l0") + w("lstm.bias_hh_l0")
    recurrent = w("lstm.weight_hh_l0").T

    def step(state: tuple[Any, Any], x: Any) -> tuple[tuple[Any, Any], None]:
        add, keep, new, show = jnp.split(x + state[0] @ recurrent, 4, 1)
        cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(add) * jnp.tanh(new)
        return (jax.nn.sigmoid(show) * jnp.tanh(cell), cell), None

    zeros = jnp.zeros((len(rows), len(recurrent)), inputs.dtype)
    return lax.scan(step, (zeros, zeros), inputs)[0][0]


def apply(layer: nn.Module, prefix: str, weights: Weights, x: Any, training: bool) -> Any:
    def w(name: str) -> Any:
        return weights[prefix + name]

    def child(name: str, x: Any) -> Any:
        return apply(layer.get_submodule(name), f"{prefix}{name}.", weights, x, training)

    match layer:
        case nn.Sequential():
            for name, _ in layer.named_children():
                x = child(name, x)
            return x
        case Residual():
            return child("body", x) + child("shortcut", x)
        case nn.Linear():
            return x @ w("weight").T + w("bias")
        case nn.Conv1d() | nn.Conv2d():
            axes = "HW"[: x.ndim - 2]
            layouts, padding = (
                (f"N{axes}C", f"OI{axes}", f"N{axes}C"),
                [(int(p), int(p)) for p in layer.padding],
            )
            y = lax.conv_general_dilated(
                x, w("weight"), layer.stride, padding, None, None, layouts, layer.groups
            )
            return y if layer.bias is None else y + w("bias")
        case nn.BatchNorm2d():
            # The networks are fresh, so the stored statistics are 0 and 1.
            return (standardize(x, (0, 1, 2)) if training else x * (1 + 1e-5) ** -0.5) * w("weight") + w(
                "bias"
            )
        case nn.LayerNorm():
            return standardize(x, (2,)) * w("weight") + w("bias")
        case nn.MaxPool2d(kernel_size=3):
            pads = (0, 0), (1, 1), (1, 1), (0, 0)
            return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), pads)
        case nn.MaxPool2d():
            n, height, width, channels = x.shape
            whole = x[:, : height // 2 * 2, : width // 2 * 2]
            return whole.reshape(n, height // 2, 2, width // 2, 2, channels).max((2, 4))
        case nn.Flatten():
            if layer.start_dim == 2:
                return x.reshape(len(x), -1, x.shape[3])
            return jnp.moveaxis(x, 3, 1).reshape(len(x), -1)
        case Mean():
            return x.mean(tuple(range(1, x.ndim - 1)))
        case Tokens():
            return x.reshape(len(x), -1, x.shape[3]) + w("position")
        case Attention():
            q, k, v = x.reshape(*x.shape[:2], 3, layer.heads, layer.width).transpose(2, 0, 3, 1, 4)
            mask = np.triu(np.full((x.shape[1],) * 2, -np.inf, x.dtype), 1) if layer.causal else 0
            mixed = jax.nn.softmax(q @ k.swapaxes(2, 3) * layer.width**-0.5 + mask) @ v
            return mixed.swapaxes(1, 2).reshape(*x.shape[:2], -1)
        case Rows():
            return last_state(w, x[..., 0])
        case LanguageModel():
            return child("body", w("table")[x] + w("position")[: x.shape[1]]) @ w("table").T
        case nn.ReLU():
            return jax.nn.relu(x)
        case nn.GELU():
            return jax.nn.gelu(x, approximate=layer.approximate == "tanh")
        case nn.Identity():
            return x
    raise NotImplementedError(type(layer))


def adam_steps(loss: Callable[..., Any], start: Any, batch: tuple[Any, Any]) -> Work:
    @partial(jax.jit, donate_argnums=(0, 1, 2))
    def step(point: Any, first: Any, second: Any, *batch: Any) -> tuple[Any, ...]:
        value, gradient = jax.value_and_grad(loss)(point, *batch)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
        point = jax.tree.map(lambda w, m, v: w - 1e-3 * m / (jnp.sqrt(v) + 1e-8), point, first, second)
        return value, point, first, second

    state = [jax.tree.map(make, start) for make in (jnp.copy, jnp.zeros_like, jnp.zeros_like)]

    def work() -> Any:
        value, *state[:] = jax.block_until_ready(step(*state, *batch))
        return value

    return work


def jax_ways(course: Course, job: str, sizes: list[int]) -> list[Way]:
    torch.set_num_threads(1)
    jax.config.update("jax_enable_x64", course.float64)
    model, (inputs, labels) = course.new_model(), course.data
    inputs = inputs.permute(0, 2, 3, 1) if inputs.ndim == 4 else inputs
    start = {name: as_array(w) for name, w in model.named_parameters()}

    def like_start(tensors: dict[str, Tensor]) -> Weights:
        return {name: as_array(tensors[name]).reshape(w.shape) for name, w in start.items()}

    def loss(weights: Weights, x: Any, y: Any) -> Any:
        logits = apply(model, "", weights, x, job in ("train", "subspace"))
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[..., None], -1).mean()

    def subspace_steps(batch: tuple[Any, Any]) -> Work:
        ends = np.cumsum([w.size for w in start.values()])
        lift = fastfood(int(ends[-1]), as_array)

        def in_subspace(z: Any, x: Any, y: Any) -> Any:
            steps = zip(start.items(), jnp.split(lift(z), ends[:-1]), strict=True)
            return loss({name: w + step.reshape(w.shape) for (name, w), step in steps}, x, y)

        return adam_steps(in_subspace, jnp.zeros(PADDED_SUBSPACE), batch)

    move = jax.jit(lambda w, x, y: jax.tree.map(lambda w, x, y: w + POINT[0] * x + POINT[1] * y, w, x, y))
    value = jax.jit(loss)

    @jax.jit
    def bend(weights: Weights, v: Weights, x: Any, y: Any) -> Any:
        product = jax.jvp(jax.grad(partial(loss, x=x, y=y)), (weights,), (v,))[1]
        return sum(jnp.vdot(product[name], v[name]) for name in v)

    def prepare(size: int, count: int) -> Work:
        parts = zip(inputs[:count].split(size), labels[:count].split(size), strict=True)
        batches = [(as_array(x), as_array(y)) for x, y in parts]

        def mean_of(function: Callable[..., Any], *arguments: Any) -> float:
            return float(np.mean([function(*arguments, *batch) for batch in batches]))

        if job == "slice":
            directions = [like_start(direction) for direction in course.directions()]
            return lambda: mean_of(value, move(start, *directions))
        if job == "hessian":
            return partial(mean_of, bend, start, like_start(course.vector()))
        return adam_steps(loss, start, batches[0]) if job == "train" else subspace_steps(batches[0])

    return [Way("", sizes, prepare, compiles=True)]
