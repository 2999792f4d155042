"""How a batch becomes a loss, as a sum and a count so that uneven batches weigh what they should."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import _core
from .._core import InputError
from .batches import mapped, sample_count
from .outputs import ProbabilityTrace, floored_log, long_axes
from .reductions import Denominator, Watcher

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
# What a batch's loss is a mean over. "sum" says that it is no mean.
Weight = Literal["samples", "sum"] | Denominator


class Terms(NamedTuple):
    """The loss is sums.sum() / counts.sum(), or the plain sum if nothing is counted. There is one of each per
    sample, or one for the whole batch."""

    sums: Tensor
    counts: Tensor
    # What the loss was computed from, for the Gauss-Newton matrix.
    outputs: tuple[Tensor, ...] = ()
    correct: Tensor | None = None
    per_sample: bool = False


class Loss:
    name: str
    classes = 0

    def terms(self, model: nn.Module, batch: Any) -> Terms:
        raise NotImplementedError


def accepts(model: nn.Module, keywords: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(model.forward).bind(**keywords)
    except (TypeError, ValueError):
        return False
    return True


def split_batch(batch: Any) -> tuple[Any, Any]:
    """The model's inputs, as a dict or a tuple, and the target, which is the whole batch if it names none."""
    if isinstance(batch, Mapping):
        key = next((key for key in _TARGET_KEYS if key in batch), None)
        return {name: value for name, value in batch.items() if name != key}, batch[key] if key else batch
    items = tuple(batch) if isinstance(batch, tuple | list) else (batch,)
    inputs = items[:-1] or items
    return inputs[0] if len(inputs) == 1 and isinstance(inputs[0], Mapping) else inputs, items[-1]


def call(model: nn.Module, inputs: Any) -> Any:
    if not isinstance(inputs, Mapping):
        return model(*inputs)
    return model(**inputs) if accepts(model, inputs) else model(inputs)


def field(output: Any, name: str) -> Any:
    return output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)


def logits_of(output: Any) -> Tensor | None:
    found = output[0] if isinstance(output, tuple | list) and not hasattr(output, "logits") else output
    found = found if isinstance(found, Tensor) else field(found, "logits")
    return found if isinstance(found, Tensor) else None


def size_of(batch: Any) -> int | None:
    """The samples in a batch, also in one that cannot be cut."""
    target = split_batch(batch)[1]
    sizes = [sample_count(batch), getattr(target, "num_graphs", None), getattr(target, "batch_size", None)]
    sizes.append(len(target) if isinstance(target, Tensor) and target.ndim else None)
    return next((size for size in sizes if isinstance(size, int)), None)


class Observation(NamedTuple):
    """One call of a loss that the user wrote."""

    loss: Tensor
    outputs: tuple[Tensor, ...]
    watcher: Watcher
    samples: int | None

    def size(self, weight: Weight) -> float | None:
        if isinstance(weight, str):
            return self.samples if weight == "samples" else 0
        return self.watcher.denominators.get(weight)

    def total(self, weight: Weight) -> Tensor:
        if weight == "sum":
            return self.loss
        # A mean over nothing is NaN.
        count = self.size(weight)
        return torch.zeros_like(self.loss) if count == 0 else self.loss * (count or self.samples or 1)


@dataclass(frozen=True, kw_only=True)
class UsersLoss(Loss):
    """A loss that lossland can only call. weighing.py settles how its batches add up."""

    weight: Weight = "samples"
    # Whether targets such as (N,) take the shape of outputs such as (N, 1), or the reverse.
    target_rank: int | None = None
    # The operations in which the watched code may compare outputs with targets.
    comparisons: ClassVar[tuple[str, ...]] = ("sub", "subtract", "dist")

    def _call(self, model: nn.Module, batch: Any, watcher: Watcher) -> tuple[Any, Any]:
        """The loss and the outputs that it was computed from."""
        raise NotImplementedError

    def observe(self, model: nn.Module, batch: Any, checks_shapes: bool = False) -> Observation:
        target = split_batch(batch)[1]
        if self.target_rank is not None and isinstance(target, Tensor):
            shape = [len(target), *(target.shape[axis] for axis in long_axes(target))]
            aligned = target.reshape(shape + [1] * (self.target_rank - len(shape)))
            batch = mapped(lambda leaf: aligned if leaf is target else leaf, batch)
        watcher = Watcher(self.comparisons if checks_shapes else (), split_batch(batch)[1])
        loss, output = self._call(model, batch, watcher)
        if not isinstance(loss, Tensor):
            raise InputError(
                f"the loss must be a tensor that PyTorch can differentiate, not {type(loss).__name__}"
            )
        if loss.ndim:
            with watcher:
                loss = loss.reshape(()) if loss.numel() == 1 and size_of(batch) != 1 else loss.mean()
        outputs = [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor) and leaf.requires_grad]
        return Observation(loss, tuple(outputs), watcher, size_of(batch))

    def terms(self, model: nn.Module, batch: Any) -> Terms:
        return self.weighed(self.observe(model, batch))

    def weighed(self, seen: Observation) -> Terms:
        count = seen.size(self.weight)
        counts = seen.loss.new_full((1,), (seen.samples or 1) if count is None else count)
        return Terms(seen.total(self.weight).reshape(1), counts, seen.outputs)


@dataclass(frozen=True)
class Own(UsersLoss):
    name = "the model's own loss"

    def _call(self, model: nn.Module, batch: Any, watcher: Watcher) -> tuple[Any, Any]:
        with watcher:
            output = call(model, batch)
        return field(output, "loss"), logits_of(output)


@dataclass(frozen=True)
class Custom(UsersLoss):
    function: Callable[[Any, Any], Any]
    name = "a custom loss"
    comparisons = (*UsersLoss.comparisons, "add", "mul", "div")

    def _call(self, model: nn.Module, batch: Any, watcher: Watcher) -> tuple[Any, Any]:
        inputs, target = split_batch(batch)
        output = call(model, inputs)
        if isinstance(self.function, nn.modules.loss._Loss) or self.function in vars(functional).values():
            output = output if (logits := logits_of(output)) is None else logits
        if not isinstance(output, Tensor):
            # One output may be computed from another, but the Gauss-Newton matrix treats them as separate.
            output = tree_map_only(Tensor, lambda x: x.view_as(x) if x.requires_grad else x, output)
        with watcher:
            return self.function(output, target), output


@dataclass(frozen=True)
class Named(Loss):
    """One of the three losses that the native engine has, as _core.choose_loss() decided it."""

    name: str = "mse"
    classes: int = 0
    has_labels: bool = False
    # Among a sample's axes that are longer than 1.
    class_axis: int | None = None
    reads: Literal["scores", "probabilities", "log-probabilities"] = "scores"
    # Each position predicts the next label.
    shifted: bool = False
    # The model is given the labels too, as an encoder-decoder needs.
    passes_labels: bool = False

    def output(self, model: nn.Module, inputs: Any) -> Tensor:
        logits = logits_of(call(model, inputs))
        if logits is None:
            raise InputError(
                "the model returns neither a tensor nor `logits`. Give loss=function(output, target)"
            )
        return logits[:, :-1] if self.shifted else logits

    def target(self, batch: Any) -> Tensor:
        target = split_batch(batch)[1]
        if not isinstance(target, Tensor) or target.ndim == 0:
            raise InputError(
                f"a batch needs a tensor of targets: its last item, or one of {', '.join(_TARGET_KEYS)}"
            )
        return target[:, 1:] if self.shifted else target

    def terms(self, model: nn.Module, batch: Any) -> Terms:
        trace = ProbabilityTrace()
        with trace if self.reads == "probabilities" else contextlib.nullcontext():
            output = self.output(model, batch if self.passes_labels else split_batch(batch)[0])
        if self.reads == "probabilities":
            log_p = trace.logarithm(output)
            output = log_p if self.name == "cross-entropy" else log_p - trace.logarithm(output, True)
        elif self.reads == "log-probabilities" and self.name != "cross-entropy":
            output = output - floored_log(-output.expm1())
        return self.scored(output, self.target(batch))

    def scored(self, output: Tensor, target: Tensor) -> Terms:
        """`output` holds logits, or the values of a regression."""
        scores = by_samples(output, len(target))
        if not self.has_labels:
            target = _shaped_like(scores, target).to(scores.dtype)
        if self.class_axis is None:
            scores, target = scores.reshape(len(target), -1), target.reshape(len(target), -1)
            sums = _elementwise(self.name)(scores, target, reduction="none").mean(1)
            correct = ((scores > 0) == (target > 0.5)).to(sums.dtype).mean(1).sum() if self.classes else None
            return Terms(sums, torch.ones_like(sums), (output,), correct, per_sample=True)

        axis = long_axes(scores)[self.class_axis]
        rows = scores.movedim(axis, -1).flatten(0, -2)
        wanted = target.flatten().long() if self.has_labels else target.movedim(axis, -1).flatten(0, -2)
        labels = wanted if self.has_labels else wanted.argmax(1)
        counted = labels != _core.ignored_label
        if self.name == "cross-entropy":
            losses = functional.cross_entropy(
                rows, wanted, reduction="none", ignore_index=_core.ignored_label
            )
        else:
            one_hot = functional.one_hot(labels * counted, rows.shape[1]).to(rows.dtype)
            losses = _elementwise(self.name)(rows, one_hot, reduction="none").mean(1) * counted
        sums, counts = (each.reshape(len(target), -1).sum(1).to(rows.dtype) for each in (losses, counted))
        return Terms(sums, counts, (output,), (rows.argmax(1) == labels).sum(), per_sample=True)


def _elementwise(name: str) -> Any:
    return functional.mse_loss if name == "mse" else functional.binary_cross_entropy_with_logits


def by_samples(output: Tensor, samples: int) -> Tensor:
    """Restores the sample axis, which squeeze() takes from a batch of one."""
    if output.shape[:1] == (samples,):
        return output
    if samples == 1:
        return output[None]
    raise InputError(
        f"cannot compare outputs of shape {[*output.shape]} with the targets of {samples} samples. Both "
        "need the samples on their first axis; or give loss=function(output, target)"
    )


def _shaped_like(output: Tensor, target: Tensor) -> Tensor:
    """As fit_shape() in C++: the target may be flattened, or have its channels at the other end."""
    if target.ndim == output.ndim > 2 and target.squeeze().shape != output.squeeze().shape:
        for turned in (target.movedim(-1, 1), target.movedim(1, -1)):
            if turned.shape == output.shape:
                return turned
    return target.reshape(output.shape)
