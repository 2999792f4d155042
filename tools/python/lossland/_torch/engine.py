"""The torch engine: the landscape computed by PyTorch, on the model's device."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._arrays import FROZEN, Array, by_name, joined
from .._core import InputError
from .._objective import Objective, Operator, Value
from .batches import Samples
from .curvature import Curvature, Verdicts, refuse_cut_gradient
from .derivatives import Differentiations, derivative
from .differences import BatchLoss
from .losses import Loss, Terms, UsersLoss, size_of
from .module import Mode, Module, Tensors, cast
from .reductions import Crossed
from .settings import TorchError, explained
from .training import Dropouts


def _added(total: list[Tensor] | None, parts: Sequence[Tensor]) -> list[Tensor]:
    return list(parts) if total is None else [a + b for a, b in zip(total, parts, strict=True)]


class _Tally:
    """Sums over batches, in float64."""

    def __init__(self) -> None:
        self._sums: list[Tensor] = []
        self._counts: list[Tensor] = []
        self._correct: list[Tensor] = []

    def add(self, terms: Terms) -> None:
        self._sums.append(terms.sums.detach())
        self._counts.append(terms.counts.detach())
        if terms.correct is not None:
            self._correct.append(terms.correct)

    def value(self, samples: int, weight_decay: float) -> Value:
        sums, counts = joined([torch.cat(self._sums)]), joined([torch.cat(self._counts)])
        counted = float(counts.sum()) or 1.0
        with np.errstate(all="ignore"):
            loss = float(sums.sum()) / counted
            # The standard error is that of a ratio of sums, as in the native engine.
            squares = float(np.square(sums - loss * counts).sum())
        is_known = len(sums) > 1 and counts.any()
        error = math.sqrt(squares * len(sums) / (len(sums) - 1)) / counted if is_known else math.nan
        accuracy = float(joined(self._correct).sum()) / counted if self._correct else None
        return Value(loss, weight_decay, error, accuracy, samples, counted)


class Network:
    """A module with its loss and its data sets. callbacks.cpp calls objective() and fresh()."""

    def __init__(self, module: Module, loss: Loss, sets: dict[str, Samples]) -> None:
        self.module, self.loss, self.sets = module, loss, sets
        self.verdicts: Verdicts = {}
        # Whether the model or the loss draws random numbers even in eval mode.
        self.is_random = False
        # The plain dropouts of training mode, or None if it differs from eval mode in other ways too.
        self.dropouts: int | None = None
        own = [tensor for tensor in module.model.parameters() if tensor.requires_grad]
        differentiated = module.run(module.copies(), lambda: self._look(own))
        if differentiated:
            function = BatchLoss(
                module, self.loss, module.copies(), self.example(), "eval", 0, module.precision
            )
            refuse_cut_gradient(function, differentiated)

    def example(self) -> Any:
        return next(iter(self.sets.values())).example(self.module.precision)

    def _look(self, own: list[Tensor]) -> list[Tensor]:
        """Runs a batch in both modes, and refuses a loss that would be wrong without an error. Returns the
        tensors that the model or the loss differentiates itself."""
        module, before = self.module, self.module.random_state()
        with Differentiations() as inner:
            total = self._aligned_terms().sums.sum()
        self.is_random = (after := module.random_state()) != before
        if not total.requires_grad:
            raise InputError("the loss does not depend on the trainable parameters. Is it detached?")
        # A parameter that is reached other than through the module would silently stay where it is.
        if any(x is not None for x in torch.autograd.grad(total, own, allow_unused=True)):
            raise InputError(
                "the loss uses parameters that it took from the model earlier. "
                "Read them inside the function, as in model.parameters() or model.layer.weight"
            )

        module.set_mode("dropout")
        with contextlib.suppress(InputError), explained(), Dropouts(skips=True) as dropouts:
            trained = self.loss.terms(module.model, self.example()).sums.sum()
            if module.random_state() == after and math.isclose(trained.item(), total.item(), rel_tol=1e-6):
                self.dropouts = dropouts.count
        return inner.outputs

    def _aligned_terms(self) -> Terms:
        """Gives the targets the axes of the outputs, if the loss would broadcast one against the other."""
        model, loss = self.module.model, self.loss
        if not isinstance(loss, UsersLoss):
            return loss.terms(model, self.example())
        try:
            return loss.weighed(loss.observe(model, self.example(), checks_shapes=True))
        except Crossed as crossed:
            if loss.target_rank is not None:
                raise InputError(
                    f"the loss broadcasts outputs of shape {crossed.output} against {crossed.target}, so "
                    "each sample meets the targets of all others. Give both the same shape, or write the "
                    "second as [1, N] if all pairs are meant"
                ) from None
            self.loss = replace(loss, target_rank=len(crossed.output))
        return self._aligned_terms()

    def objective(
        self,
        data: str,
        frozen: Mapping[str, Array],
        state: Array,
        precision: str,
        weight_decay: float = 0,
        batch_norm: str = "stored",
        batch_norm_size: int = 0,
    ) -> "TorchObjective":
        module = self.module
        held = {name: tensor for name, tensor in module.tensors.items() if module.kinds[name] == FROZEN}
        for name, array in frozen.items():
            if array.ctypes.data != module.arrays[name].ctypes.data:
                other = torch.tensor(array, device=held[name].device)
                held[name] = other if other.is_floating_point() else other.to(held[name].dtype)
        objective = TorchObjective(self, self.sets[data], held, state, precision)
        objective.weight_decay, objective.batch_norm_size = weight_decay, batch_norm_size
        objective.batch_norm = batch_norm if state.size else "stored"
        return objective

    def fresh(self, seed: int) -> tuple[Array, Array]:
        tensors = self.module.fresh(seed)
        point, state = (
            [tensors[name] for name in names] for names in (self.module.parameters, self.module.statistics)
        )
        return joined(point), joined(state)


class TorchObjective(Objective):
    weight_decay = 0.0
    batch_norm = "stored"
    batch_norm_size = 0

    def __init__(
        self, network: Network, data: Samples, frozen: Tensors, state: Array, precision: str
    ) -> None:
        self._network, self._module, self._loss, self._data = network, network.module, network.loss, data
        if network.loss.name in _core.loss_names:
            self.loss_kind = _core.loss_names.index(network.loss.name)
        self.has_dropout = network.dropouts != 0
        self._frozen = {name: cast(tensor, precision) for name, tensor in frozen.items()}
        self.samples, self.classes, self.state, self.precision = (
            len(data),
            network.loss.classes,
            state,
            precision,
        )

    def _variant(self, **changes: Any) -> "TorchObjective":
        variant = copy.copy(self)
        vars(variant).update(changes)
        return variant

    def on_samples(self, rows: Array) -> "TorchObjective":
        return self._variant(_data=self._data.subset(rows), samples=len(rows))

    def in_batches_of(self, size: int) -> "TorchObjective":
        return self._variant(_data=replace(self._data, batch_size=size))

    def with_state(self, state: Array) -> "TorchObjective":
        return self._variant(state=state)

    def in_precision(self, precision: str) -> "TorchObjective":
        try:
            frozen = {name: cast(tensor, precision) for name, tensor in self._frozen.items()}
            variant = self._variant(precision=precision, _frozen=frozen)
            few = variant.on_samples(np.arange(min(2, self.samples))) if self.samples else variant
            few._variant(batch_norm="stored").gradient(joined(list(self._module.parameters.values())))
        except (TorchError, TypeError):
            # The loss holds tensors of its own in the other type, or the device lacks this one.
            return self
        return variant

    def _on_device(self, vector: Array, like: Tensors) -> list[Tensor]:
        parts = by_name(vector, {name: tensor.shape for name, tensor in like.items()})
        dtype = getattr(torch, self.precision)
        with torch.inference_mode(False):
            return [torch.tensor(parts[name], device=like[name].device, dtype=dtype) for name in like]

    def _weights(self, point: Array) -> list[Tensor]:
        return self._on_device(point, self._module.parameters)

    def _tensors(self, weights: list[Tensor], state: Array) -> Tensors:
        module = self._module
        with torch.inference_mode(False):
            buffers = {name: self._frozen[name].clone() for name in module.buffers if name in self._frozen}
        statistics = zip(module.statistics, self._on_device(state, module.statistics), strict=True)
        return self._frozen | buffers | dict(statistics) | dict(zip(module.parameters, weights, strict=True))

    def _batches(self, mode: Mode) -> Iterator[Any]:
        if mode == "train":
            return self._data.batches(self.precision, self.samples)
        if mode == "batch-norm":
            return self._data.batches(self.precision, self.batch_norm_size, shortest=2)
        return self._data.batches(self.precision)

    def _terms(self, mode: Mode) -> Iterator[Terms]:
        for index, batch in enumerate(self._batches(mode)):
            # Each batch has random numbers of its own, so that it can be evaluated alone.
            if mode != "train":
                self._module.reseed(index)
            yield self._loss.terms(self._module.model, batch)

    def _prepared(self, weights: list[Tensor]) -> tuple[Tensors, Mode]:
        state = self._estimated(weights) if self.batch_norm == "recompute" else self.state
        return self._tensors(weights, state), "batch-norm" if self.batch_norm == "batch" else "eval"

    def _decay(self, weights: list[Tensor]) -> float:
        if self.weight_decay == 0:
            return 0.0
        return self.weight_decay / 2 * float(joined([tensor.square().sum() for tensor in weights]).sum())

    def _estimated(self, weights: list[Tensor]) -> Array:
        """The mean of the batches' statistics, by their sizes."""
        tensors, seen = self._tensors(weights, self.state), dict.fromkeys(self._module.batch_norms, 0)
        scripted = [layer for layer in seen if isinstance(layer, torch.jit.ScriptModule)]

        def set_momentum(layer: Any, inputs: tuple[Tensor, ...]) -> None:
            seen[layer] += len(inputs[0])
            layer.momentum = len(inputs[0]) / seen[layer]

        def estimate() -> None:
            hooks = [layer.register_forward_pre_hook(set_momentum) for layer in seen if layer not in scripted]
            # TorchScript takes no hooks and its momentum is fixed, so its updates are rescaled afterwards.
            held = [
                (x, layer.momentum) for layer in scripted for x in (layer.running_mean, layer.running_var)
            ]
            held, count = [(x.zero_(), momentum) for x, momentum in held if x is not None], 0
            try:
                for batch in self._batches("batch-norm"):
                    before, size = [x.clone() for x, _ in held], size_of(batch) or 1
                    self._loss.terms(self._module.model, batch)
                    count += size
                    for (x, momentum), old in zip(held, before, strict=True):
                        x.copy_(old.lerp(x, size / count / momentum))
            finally:
                for hook in hooks:
                    hook.remove()

        self._module.run(tensors, estimate, "batch-norm")
        return joined([tensors[name] for name in self._module.statistics])

    def estimate_state(self, point: Array) -> Array:
        return self._estimated(self._weights(point))

    def _value(self, weights: list[Tensor]) -> Value:
        tensors, mode = self._prepared(weights)
        tally = _Tally()

        def add_up() -> None:
            for terms in self._terms(mode):
                tally.add(terms)

        self._module.run(tensors, add_up, mode)
        return tally.value(self.samples, self._decay(weights))

    def value(self, point: Array) -> Value:
        return self._value(self._weights(point))

    def plane(self, origin: Array, directions: list[Array]) -> Callable[[Array], list[Value]]:
        start, steps = self._weights(origin), [self._weights(direction) for direction in directions]

        @torch.inference_mode(False)
        def value_at(coordinates: Array) -> Value:
            weights = start
            for distance, step in zip(coordinates.tolist(), steps, strict=True):
                weights = [torch.add(w, d, alpha=distance) for w, d in zip(weights, step, strict=True)]
            return self._value(weights)

        return lambda points: [value_at(row) for row in points.reshape(-1, len(steps))]

    def _gradient(
        self, point: Array, weights: list[Tensor], tensors: Tensors, mode: Mode, seed: int = 0
    ) -> tuple[Value, Array]:
        tally = _Tally()

        def add_up() -> list[Tensor]:
            total = None
            for terms in self._terms(mode):
                tally.add(terms)
                total = _added(total, derivative([terms.sums.sum()], weights))
            return total or []

        for tensor in weights:
            tensor.requires_grad_()
        gradient = joined(self._module.run(tensors, add_up, mode, seed))
        value = tally.value(self.samples, self._decay(weights))
        return value, self._scaled(gradient, 1 / value.counted, point)

    def _scaled(self, total: Array, factor: float, decayed: Array | None) -> Array:
        with np.errstate(all="ignore"):
            total *= factor
            return total if decayed is None or self.weight_decay == 0 else total + self.weight_decay * decayed

    def gradient(self, point: Array) -> tuple[Value, Array]:
        weights = self._weights(point)
        return self._gradient(point, weights, *self._prepared(weights))

    def training_step(self, point: Array, rows: Array, seed: int, state: Array) -> tuple[Value, Array, Array]:
        weights, batch = self._weights(point), self.on_samples(rows) if len(rows) and self.samples else self
        tensors = self._tensors(weights, state)
        value, gradient = batch._gradient(point, weights, tensors, "train", seed)
        return value, gradient, joined([tensors[name] for name in self._module.statistics])

    def curvature(self, point: Array, matrix: str) -> Operator:
        weights = self._weights(point)
        tensors, mode = self._prepared(weights)
        for tensor in weights:
            tensor.requires_grad_()

        def batches() -> Iterator[BatchLoss]:
            for index, batch in enumerate(self._batches(mode)):
                yield BatchLoss(self._module, self._loss, tensors, batch, mode, index, self.precision)

        with torch.inference_mode(False):
            curvature = Curvature(batches, matrix, self._network.verdicts, self._network.is_random)
        counts = joined(curvature.counts)
        counted = float(counts.sum()) or 1.0
        # self.samples would be wrong here, since it counts a batch that cannot be cut as one.
        factor = len(counts) / counted**2 if matrix == "empirical-fisher" else 1 / counted

        @torch.inference_mode(False)
        def multiply(vector: Array) -> Array:
            total = joined(curvature.multiply(self._weights(vector)))
            return self._scaled(total, factor, vector if matrix == "hessian" else None)

        return Operator(multiply, lambda: curvature.error)
