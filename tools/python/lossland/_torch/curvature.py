"""Multiplies by a curvature matrix with PyTorch's second derivatives where a check shows them to be right."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial

import torch
from torch import Tensor

from .._core import InputError
from .batches import rows_of, sample_count
from .choice import nearby_point
from .derivatives import Product, combined, norm, product_of
from .differences import BatchLoss, Differences, Estimate
from .losses import Terms
from .settings import TorchError

_CHECKED_SAMPLES = 8
_TOLERANCE = 1e-4
_LEAST_ERROR, _MOST_ERROR = 1e-9, 0.05


class Method(Enum):
    AUTOGRAD = auto()
    DIFFERENCES = auto()
    # Differences that hold constant whatever the model detaches.
    DETACHED_DIFFERENCES = auto()


# The method for each matrix, mode and set of operations. Batches that take other branches are checked anew.
Verdicts = dict[tuple[str, str, frozenset[type]], Method]


def _operations(terms: Terms) -> frozenset[type]:
    return _operations_before([terms.sums])


def _operations_before(tensors: Sequence[Tensor]) -> frozenset[type]:
    seen, waiting = set(), [tensor.grad_fn for tensor in tensors]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return frozenset(map(type, seen))


def _custom_functions(operations: frozenset[type]) -> str:
    return ", ".join(
        sorted(kind._forward_cls.__name__ for kind in operations if hasattr(kind, "_forward_cls"))
    )


def _random_like(weights: list[Tensor]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(weight.shape, generator=generator).to(weight) for weight in weights]


def _estimate(
    differences: Differences, function: BatchLoss, vector: Sequence[Tensor], widens: bool = True
) -> tuple[BatchLoss, Estimate]:
    """It tries float64 first. The device may lack that, or the loss may call code that needs float32."""
    if widens:
        with contextlib.suppress(InputError, TypeError):
            wide = function.in_float64()
            return wide, differences.product(wide, vector)
    return function, differences.product(function, vector)


def _nearby(function: BatchLoss) -> BatchLoss:
    """At a nearby point, where nothing is 0 or on a kink by design."""
    point = nearby_point(function.module, function.loss, function.batch, function.precision)
    return function.at([point[name] for name in function.module.parameters])


def refuse_cut_gradient(function: BatchLoss, differentiated: Sequence[Tensor]) -> None:
    """If a loss holds derivatives, its gradient needs second ones, which a custom Function may cut."""
    if not (custom := _custom_functions(_operations_before(differentiated))):
        return
    function = _nearby(function)
    for pins_detached in (False, True):
        differences = Differences("hessian", pins_detached)
        if _estimate(differences, function, _random_like(function.weights))[1].gradient_is_true:
            return
    raise InputError(
        f"the loss differentiates through {custom}, and PyTorch's gradient of it is not its slope. Write "
        "backward() with PyTorch's operations on the saved inputs, so that it can be differentiated too"
    )


def _checked_method(function: BatchLoss, matrix: str, operations: frozenset[type]) -> Method:
    """Compares one product with differences."""
    if (sample_count(function.batch) or 0) > _CHECKED_SAMPLES and not _custom_functions(operations):
        few = replace(function, batch=rows_of(function.batch, slice(_CHECKED_SAMPLES)))
        with contextlib.suppress(TorchError):
            function = few if few.run(_operations) == operations else function
    function = _nearby(function)
    vector = _random_like(function.weights)

    function, estimate = _estimate(Differences(matrix), function, vector)
    weights, exact = function.weights, None
    vector = _random_like(weights)
    with contextlib.suppress(TorchError):
        exact = function.run(lambda terms: product_of(terms, weights, matrix)(vector))

    for method in (Method.DIFFERENCES, Method.DETACHED_DIFFERENCES):
        if method is Method.DETACHED_DIFFERENCES:
            estimate = Differences(matrix, pins_detached=True).product(function, vector)
        if exact is not None:
            distance = norm(combined((1, exact), (-1, estimate.product)))
            if distance <= (_TOLERANCE + 3 * estimate.error) * estimate.scale:
                return Method.AUTOGRAD
        if estimate.gradient_is_true:
            return method

    # The model replaces gradients on purpose, so only automatic differentiation can say what it means.
    if exact is None:
        raise InputError(
            "PyTorch has no second derivative of this loss, and differences cannot replace it, because the "
            "gradient is not the slope of the loss. Stop gradients with .detach() rather than with "
            "no_grad(), .data or a custom Function"
        )
    if custom := _custom_functions(operations):
        warnings.warn(
            f"the gradient is not the slope of the loss, so the second derivatives of {custom} "
            "could not be checked. They are right only if each backward() is differentiable",
            RuntimeWarning,
            stacklevel=2,
        )
    return Method.AUTOGRAD


class Curvature:
    """The sum of the batches' matrices at one point."""

    def __init__(
        self, batches: Callable[[], Iterator[BatchLoss]], matrix: str, verdicts: Verdicts, is_random: bool
    ) -> None:
        self._batches, self._matrix = batches, matrix
        # Float64 would draw other random numbers than the loss itself does.
        self._is_random = is_random
        self._differences = {
            Method.DIFFERENCES: Differences(matrix),
            Method.DETACHED_DIFFERENCES: Differences(matrix, pins_detached=True),
        }
        # The graph of a lone batch serves every product. Those of many might not fit in memory.
        self._kept: Product | None = None
        self.counts: list[Tensor] = []
        # The largest relative error of a product so far, which is 0 while none needed differences.
        self.error = 0.0
        keys, known = [], set(verdicts)
        for function in batches():
            operations, counts = function.run(lambda terms: (_operations(terms), terms.counts.detach()))
            keys.append(key := (matrix, function.mode, operations))
            # A custom Function may be wrong only for some values, so it has to pass on all samples.
            is_open = key not in known and verdicts.get(key) is Method.AUTOGRAD
            if key not in verdicts or (is_open and _custom_functions(operations)):
                verdicts[key] = (
                    _checked_method(function, matrix, operations) if operations else Method.AUTOGRAD
                )
            self.counts.append(counts)
        self._methods = [verdicts[key] for key in keys]
        if set(self._methods) != {Method.AUTOGRAD}:
            self.multiply(_random_like(function.weights))

    def multiply(self, vector: list[Tensor]) -> Sequence[Tensor]:
        total: Sequence[Tensor] = []
        for index, function in enumerate(self._batches()):
            product = self._by_autograd(function, vector) if self._methods[index] is Method.AUTOGRAD else None
            if product is None:
                if self._methods[index] is Method.AUTOGRAD:
                    self._methods[index] = Method.DIFFERENCES
                product = self._by_differences(function, vector, self._methods[index])
            total = [a + b for a, b in zip(total, product, strict=True)] if total else product
        return total

    def _by_autograd(self, function: BatchLoss, vector: list[Tensor]) -> Sequence[Tensor] | None:
        """None where it fails only in this precision or at this point, as it does for a norm of 0."""

        def multiply(terms: Terms) -> Sequence[Tensor]:
            product = product_of(terms, function.weights, self._matrix)
            self._kept = product if len(self._methods) == 1 else None
            return product(vector)

        try:
            if self._kept:
                result = function.module.run(function.tensors, partial(self._kept, vector))
            else:
                result = function.run(multiply)
        except TorchError:
            return None
        return result if math.isfinite(norm(result)) or not math.isfinite(norm(vector)) else None

    def _by_differences(self, function: BatchLoss, vector: list[Tensor], method: Method) -> Sequence[Tensor]:
        widens = function.precision == "float64" or not self._is_random
        _, estimate = _estimate(self._differences[method], function, vector, widens)
        if estimate.error > _MOST_ERROR:
            raise InputError(
                "PyTorch has no right second derivative of this loss, and differences of its gradients are "
                f"{estimate.error:.0%} off. The loss has a kink at these weights, or draws random numbers "
                "from outside PyTorch. Smooth it there, or analyse nearby weights"
            )
        self.error = max(self.error, _LEAST_ERROR, estimate.error)
        return estimate.product
