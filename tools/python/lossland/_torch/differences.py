"""Products of a curvature matrix with a vector by central differences of gradients."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .batches import leaves, mapped, on_tensors, rows_of
from .derivatives import combined, derivative, dot, middle_of, norm
from .losses import Loss, Terms
from .module import Mode, Module, Tensors, cast
from .settings import name_of

T = TypeVar("T")

# Steps relative to the norm of the weights, in the order in which they are tried. Larger ones help where a
# part of the model rounds to float32, and smaller ones where a step crosses a kink that is not pinned.
_STEPS = {"float64": (1e-6, 1e-4, 1e-3, 1e-8, 1e-9), "float32": (3e-4, 3e-3, 3e-5)}
_GOOD_ENOUGH = {"float64": 2e-5, "float32": 3e-3}
_PIECEWISE_LINEAR = set("relu relu6 leaky_relu hardtanh threshold abs clamp clamp_min clamp_max clip".split())


class _Widened(TorchFunctionMode):
    """Computes in float64 also where the model or the loss holds or asks for float32."""

    def __init__(self) -> None:
        super().__init__()
        # Each tensor has one copy, so that a loss can differentiate by it.
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}

    def _widen(self, value: Any) -> Any:
        if not (isinstance(value, Tensor) and value.dtype == torch.float32):
            return torch.float64 if value is torch.float32 else value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, value.double()
        return self._copies[id(value)][1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = mapped(self._widen, (args, kwargs or {}))
        result = (Tensor.double if func is Tensor.float else func)(*args, **kwargs)
        return result.double() if isinstance(result, Tensor) and result.dtype == torch.float32 else result


class _Pins(TorchFunctionMode):
    """Records a first pass, and makes later ones treat it as automatic differentiation does.

    A ReLU and its like stay on the same side of their kink, and an embedding's padding row stays constant.
    With `detached`, so does whatever the model detaches.
    """

    def __init__(self, detached: bool) -> None:
        super().__init__()
        self._detached, self._first = detached, True
        # An operation's result is replaced by offset + slope * x.
        self._lines: list[tuple[Tensor, Tensor]] = []
        self._place = 0

    def rewind(self) -> None:
        self._first, self._place = False, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        # Inside a custom Function, gradients are off and nothing may be pinned.
        if not (torch.is_grad_enabled() and args and any(tensor.requires_grad for tensor in tensors)):
            return func(*args, **kwargs)
        if name == "embedding" and kwargs.get("padding_idx") is not None:
            rows, is_padding = (
                func(*args, **kwargs),
                (args[0] == kwargs["padding_idx"] % len(args[1]))[..., None],
            )
            return self._pinned(rows, lambda: (rows.detach() * is_padding, ~is_padding), rows)
        x = args[0]
        if name == "detach" and self._detached:
            return self._pinned(x.detach(), lambda: (x.detach().clone(), x.new_zeros(())), x.detach())
        if name.strip("_") not in _PIECEWISE_LINEAR or len(tensors) > 1:
            return func(*args, **kwargs)
        result = func(copy := x.clone(), *args[1:], **kwargs)

        def tangent() -> tuple[Tensor, Tensor]:
            leaf = x.detach().requires_grad_()
            (slope,) = torch.autograd.grad(func(leaf.clone(), *args[1:], **kwargs).sum(), leaf)
            return (result - torch.where(slope != 0, slope * x, 0)).detach(), slope

        pinned = self._pinned(x, tangent, result)
        return x.copy_(pinned) if result is copy else pinned

    def _pinned(self, x: Tensor, line: Callable[[], tuple[Tensor, Tensor]], result: Tensor) -> Tensor:
        if self._first:
            self._lines.append(line())
            return result
        self._place += 1
        if self._place > len(self._lines) or self._lines[self._place - 1][0].shape != x.shape:
            return result
        offset, slope = self._lines[self._place - 1]
        return offset + torch.where(slope != 0, slope * x, 0)


@dataclass(frozen=True)
class BatchLoss:
    """One batch's loss as a function of the trainable tensors."""

    module: Module
    loss: Loss
    # All of the module's tensors, with the trainable ones at the point of interest.
    tensors: Tensors
    batch: Any
    mode: Mode
    seed: int
    precision: str
    widens: bool = False

    @property
    def weights(self) -> list[Tensor]:
        return [self.tensors[name] for name in self.module.parameters]

    def at(self, weights: Sequence[Tensor]) -> "BatchLoss":
        moved = (tensor.detach().requires_grad_() for tensor in weights)
        return replace(self, tensors=self.tensors | dict(zip(self.module.parameters, moved, strict=True)))

    def in_float64(self) -> "BatchLoss":
        tensors = {name: cast(tensor.detach(), "float64") for name, tensor in self.tensors.items()}
        batch = on_tensors(lambda tensor: cast(tensor, "float64"), self.batch)
        wide = replace(self, tensors=tensors, batch=batch, precision="float64", widens=True)
        return wide.at(wide.weights)

    def run(self, use: Callable[[Terms], T], pins: _Pins | None = None) -> T:
        def call() -> T:
            with _Widened() if self.widens else contextlib.nullcontext(), pins or contextlib.nullcontext():
                terms = self.loss.terms(self.module.model, rows_of(self.batch, slice(None)))
            return use(terms)

        return self.module.run(self.tensors, call, self.mode, self.seed)


class Estimate(NamedTuple):
    product: Sequence[Tensor]
    # The error is relative to `scale`, which is the product's norm unless that is unusually small.
    error: float
    scale: float
    # Whether the gradient is the slope of the loss. It is not where the model stops or replaces gradients.
    gradient_is_true: bool


class Differences:
    """Differentiates the gradient, or for the other matrices what lies between J' and J, along a vector."""

    def __init__(self, matrix: str, pins_detached: bool = False) -> None:
        self._matrix, self._pins_detached = matrix, pins_detached
        self._largest_gain = 0.0

    def _sample(self, function: BatchLoss, terms: Terms) -> tuple[float, Sequence[Tensor]]:
        total = terms.sums.sum()
        if self._matrix == "hessian":
            return total.item(), derivative([total], function.weights)
        middle = middle_of(terms, self._matrix)
        return total.item(), derivative([total], middle) if self._matrix == "gauss-newton" else [
            terms.sums.detach()
        ]

    def product(self, function: BatchLoss, vector: Sequence[Tensor]) -> Estimate:
        weights, pins = function.weights, _Pins(self._pins_detached)
        vector = [part.to(weight.dtype) for part, weight in zip(vector, weights, strict=True)]
        length, size = norm(vector), max(norm(weights), 1)
        if length == 0:
            return Estimate(vector, 0, 0, True)

        def first_pass(terms: Terms) -> tuple[Terms | None, float, Sequence[Tensor], Sequence[Tensor]]:
            loss, centre = self._sample(function, terms)
            if self._matrix == "hessian":
                return None, loss, centre, centre
            return terms, loss, centre, derivative([terms.sums.sum()], weights)

        terms, loss, centre, gradient = function.run(first_pass, pins)
        slope = dot(gradient, vector)
        typical_slope = abs(slope) + norm(gradient) * length / math.sqrt(sum(w.numel() for w in weights))

        def one_sided(step: float) -> tuple[float, list[Tensor]]:
            moved = function.at(combined((1, weights), (step, vector)))
            pins.rewind()
            there, sample = moved.run(lambda terms: self._sample(moved, terms), pins)
            return (there - loss) / step, combined((1 / step, sample), (-1 / step, centre))

        best = None
        for relative in _STEPS[function.precision]:
            # Unequal steps reveal a kink at the point itself. The weights 1/3 and 2/3 cancel their h terms.
            step = relative * size / length
            (rise, ahead), (fall, behind) = one_sided(step), one_sided(-step / 2)
            change = combined((1 / 3, ahead), (2 / 3, behind))
            scale = max(norm(change), self._largest_gain * length, norm(centre) * length / size)
            error = norm(combined((1, ahead), (-1, behind))) / (scale or 1)
            rounding = 10 * torch.finfo(weights[0].dtype).eps * abs(loss) / step
            slack = max(1e-5, 10 * error) * typical_slope + 0.01 * abs(rise - fall) + rounding
            estimate = Estimate(change, error, scale, abs((rise + 2 * fall) / 3 - slope) <= slack)
            if best is None or math.isnan(best.error):
                best = estimate
            # A float32 part of the model does not feel a tiny step at all, which would pass for accuracy.
            elif (
                error < best.error
                and norm(combined((1, change), (-1, best.product))) <= 10 * best.error * best.scale
            ):
                best = estimate if estimate.gradient_is_true or relative > 1e-7 else best
            if best.error <= _GOOD_ENOUGH[function.precision]:
                self._largest_gain = max(self._largest_gain, norm(best.product) / length)
                break
        assert best is not None
        if terms is None:
            return best
        middle, change = middle_of(terms, self._matrix), list(best.product)
        pulled = function.module.run(function.tensors, lambda: derivative(middle, weights, change))
        return best._replace(product=pulled, scale=best.scale * norm(pulled) / (norm(change) or 1))
