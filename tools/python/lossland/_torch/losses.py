"""How a batch becomes a loss, as a sum and a count so that uneven batches weigh what they should."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._core import InputError
from .batches import Samples, sample_count
from .module import Module

_IGNORED = -100
_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_USUAL: dict[str, tuple[Any, Any]] = {
    "cross-entropy": (nn.CrossEntropyLoss, functional.cross_entropy),
    "mse": (nn.MSELoss, functional.mse_loss),
    "binary-cross-entropy": (nn.BCEWithLogitsLoss, functional.binary_cross_entropy_with_logits),
}


class Terms(NamedTuple):
    """The loss is sums.sum() / counts.sum(). There is one of each per sample, or one for the whole batch."""

    sums: Tensor
    counts: Tensor
    # What the loss was computed from, for the Gauss-Newton matrix.
    output: Tensor | None = None
    correct: Tensor | None = None
    per_sample: bool = False


class Loss:
    name: str
    classes = 0

    def terms(self, model: nn.Module, batch: Any) -> Terms:
        raise NotImplementedError


def _accepts(model: nn.Module, keywords: Mapping[str, Any]) -> bool:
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
    return model(**inputs) if _accepts(model, inputs) else model(inputs)


def _field(output: Any, name: str) -> Any:
    return output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)


def logits_of(output: Any) -> Tensor | None:
    found = output[0] if isinstance(output, tuple | list) and not hasattr(output, "logits") else output
    found = found if isinstance(found, Tensor) else _field(found, "logits")
    return found if isinstance(found, Tensor) else None


def _whole_batch(loss: Any, count: float | Tensor, output: Any = None) -> Terms:
    if not isinstance(loss, Tensor):
        raise InputError(
            f"the loss must be a tensor that PyTorch can differentiate, not {type(loss).__name__}"
        )
    counts = torch.as_tensor(count).to(loss).reshape(1)
    # A mean over no tokens is NaN.
    return Terms(torch.where(counts > 0, loss.mean() * counts, 0), counts, logits_of(output))


def _count(batch: Any, ignored: int = _IGNORED) -> float | Tensor:
    target = split_batch(batch)[1]
    if not isinstance(target, Tensor) or target.ndim == 0:
        return sample_count(batch) or 1
    return len(target) if target.is_floating_point() else (target.long() != ignored).sum()


@dataclass(frozen=True)
class Closure(Loss):
    function: Callable[..., Any]
    takes_model: bool
    name = "a closure's loss"

    def terms(self, model: nn.Module, batch: Any) -> Terms:
        return _whole_batch(self.function(model) if self.takes_model else self.function(), 1)


class Own(Loss):
    name = "the model's own loss"

    def terms(self, model: nn.Module, batch: Any) -> Terms:
        output = call(model, batch)
        return _whole_batch(_field(output, "loss"), _count(batch))


@dataclass(frozen=True)
class Custom(Loss):
    function: Callable[[Any, Any], Any]
    name = "a custom loss"

    def terms(self, model: nn.Module, batch: Any) -> Terms:
        inputs, target = split_batch(batch)
        output = call(model, inputs)
        ignored = getattr(self.function, "ignore_index", _IGNORED)
        count, weight = _count(batch, ignored), getattr(self.function, "weight", None)
        if isinstance(self.function, nn.modules.loss._Loss):
            output = logits_of(output)
        if isinstance(self.function, nn.CrossEntropyLoss | nn.NLLLoss) and weight is not None:
            # Their mean divides by the weights of the labels.
            count = count if target.is_floating_point() else weight[target[target != ignored]].sum()
        return _whole_batch(self.function(output, target), count, output)


@dataclass(frozen=True)
class Named(Loss):
    """One of the three losses that the native engine has, defined as there."""

    name: str
    # Each position predicts the next label.
    shifted: bool = False
    # The model is given the labels too, as an encoder-decoder needs.
    passes_labels: bool = False
    # The model ends in a softmax or a sigmoid.
    from_probabilities: bool = False
    classes: int = 0

    def output(self, model: nn.Module, inputs: Any) -> Tensor:
        logits = logits_of(call(model, inputs))
        if logits is None:
            raise InputError(
                "the model returns neither a tensor nor `logits`. Give loss=function(output, target)"
            )
        return logits[:, :-1] if self.shifted else logits

    def target(self, batch: Any) -> Tensor:
        target = split_batch(batch)[1]
        if not isinstance(target, Tensor):
            raise InputError(
                f"a batch needs a tensor of targets: its last item, or one of {', '.join(_TARGET_KEYS)}"
            )
        return target[:, 1:] if self.shifted else target

    def terms(self, model: nn.Module, batch: Any) -> Terms:
        output = self.output(model, batch if self.passes_labels else split_batch(batch)[0])
        return self.scored(output, self.target(batch))

    def scored(self, output: Tensor, target: Tensor) -> Terms:
        if self.from_probabilities:
            tiny, eps = torch.finfo(output.dtype).tiny, torch.finfo(output.dtype).eps
            output = output.clamp_min(tiny).log() if self.name == "cross-entropy" else output.logit(eps)
        if self.name == "cross-entropy":
            return _cross_entropy(output, target)
        if output.squeeze().shape != target.squeeze().shape and output.flatten(1).shape != target.shape:
            raise InputError(
                f"{self.name} cannot compare outputs {[*output.shape]} with targets {[*target.shape]}"
            )
        flat, target = output.reshape(len(target), -1), target.reshape(len(target), -1).to(output.dtype)
        sums = _USUAL[self.name][1](flat, target, reduction="none").mean(1)
        correct = None if self.name == "mse" else ((flat > 0) == (target > 0.5)).to(flat.dtype).mean(1).sum()
        return Terms(sums, torch.ones_like(sums), output, correct, per_sample=True)


def _class_axis(output: Tensor, target: Tensor) -> int:
    """Last for tokens, and second for pixels. Where both would fit, the number of axes tells."""
    if target.shape == output.shape:
        return 1 if output.ndim > 3 else -1
    axes = [axis for axis in (-1, 1) if output.select(axis, 0).squeeze().shape == target.squeeze().shape]
    if not axes or output.ndim < 2:
        raise InputError(
            f"cross-entropy cannot compare outputs {[*output.shape]} with targets {[*target.shape]}"
        )
    return axes[-1 if output.ndim > 3 else 0]


def _cross_entropy(output: Tensor, target: Tensor) -> Terms:
    axis, samples = _class_axis(output, target), len(output)
    logits = output.movedim(axis, -1).flatten(0, -2)
    if target.shape == output.shape:
        target = target.movedim(axis, -1).flatten(0, -2).to(logits.dtype)
        labels = target.argmax(1)
    else:
        labels = target = target.flatten().long()
    sums = functional.cross_entropy(logits, target, reduction="none").reshape(samples, -1).sum(1)
    counts = (labels != _IGNORED).reshape(samples, -1).sum(1).to(sums.dtype)
    return Terms(sums, counts, output, (logits.argmax(1) == labels).sum(), per_sample=True)


def _usual_name(loss: Any) -> str | None:
    """Of one of PyTorch's usual losses, with its default settings."""
    settings = ("reduction", "ignore_index", "label_smoothing", "weight", "pos_weight")
    # On log-probabilities, the negative log-likelihood is the cross-entropy.
    for name, (kind, function) in [*_USUAL.items(), ("cross-entropy", (nn.NLLLoss, functional.nll_loss))]:
        if loss is function:
            return name
        if type(loss) is kind and all(
            repr(getattr(loss, s, 0)) == repr(getattr(kind(), s, 0)) for s in settings
        ):
            return name
    return None


def choose_loss(module: Module, samples: Samples, given: Any) -> Loss:
    """A loss that proves to be a usual one on the first batch gets an accuracy and the native engine."""
    if isinstance(given, str) and given not in _USUAL:
        raise InputError(f"loss is a function or one of {', '.join(_USUAL)}; not {given!r}")
    if getattr(given, "reduction", None) == "sum":
        raise InputError('the loss is a mean over samples. Give it reduction="mean"')
    if callable(given) and not _usual_name(given):
        return Custom(given)
    model, batch = module.model, next(samples.batches(module.precision))
    inputs, target = split_batch(batch)

    def agreeing(candidates: list[Named], output: Tensor | None, expected: Tensor) -> Named | None:
        if output is None:
            return None
        for loss in candidates:
            try:
                terms = loss.scored(output[:, :-1] if loss.shifted else output, loss.target(batch))
            except (InputError, IndexError, RuntimeError):
                continue
            if torch.isclose(
                terms.sums.sum() / terms.counts.sum(), expected.to(terms.sums), rtol=1e-5, atol=0
            ):
                return _with_classes(loss, terms, batch)
        return None

    def choose() -> Loss:
        if given is None and isinstance(batch, Mapping) and (target is batch or _accepts(model, batch)):
            output = call(model, batch)
            if (own := _field(output, "loss")) is not None:
                usual = [Named("cross-entropy", shifted=True), *map(Named, _USUAL)]
                found = agreeing(
                    [replace(loss, passes_labels=True) for loss in usual], logits_of(output), own
                )
                return found or Own()
        if given is None and isinstance(inputs, tuple) and target is inputs[0]:
            raise InputError(
                'the data has no targets. Give (inputs, targets), or loss="mse" for an autoencoder'
            )
        output = Named("mse").output(model, inputs)
        if callable(given):
            return agreeing([Named(_usual_name(given) or "")], output, given(output, target)) or Custom(given)
        labels = Named("mse").target(batch)
        name = given or _default_name(samples, output, labels)
        if name == "binary-cross-entropy":
            _require_binary(samples)
        ending = {"cross-entropy": "Softmax", "binary-cross-entropy": "Sigmoid"}.get(name)
        loss = Named(
            name, from_probabilities=ending is not None and _last_operation(output).startswith(ending)
        )
        return _with_classes(loss, loss.scored(output, labels), batch)

    return module.run(module.copies(), choose)


def _default_name(samples: Samples, output: Tensor, labels: Tensor) -> str:
    """The rules are those of the command line: classes are often stored as floating-point numbers."""
    floats, ending = labels.is_floating_point(), _last_operation(output)
    if output.numel() != labels.numel():
        return "mse" if floats else "cross-entropy"
    targets = [Named("mse").target(block) for block in samples.blocks]
    bits = all(((target == 0) | (target == 1)).all() for target in targets)
    distributions = output.shape == labels.shape and output.ndim > 1 and output.shape[1:].numel() > 1
    distributions = distributions and all(
        target.min() >= 0 and (target.sum(_class_axis(target, target)) - 1).abs().max() <= 0.01
        for target in targets
    )
    softmax = ending.startswith(("Softmax", "LogSoftmax"))
    if not floats or (bits and (softmax or ending.startswith("Sigmoid"))):
        return (
            "cross-entropy" if distributions and not ending.startswith("Sigmoid") else "binary-cross-entropy"
        )
    if softmax and distributions:
        raise InputError(
            "the targets are probabilities and the model ends in a softmax. "
            'Give loss="cross-entropy" or loss="mse", as in training'
        )
    if bits and Named("mse").scored(output, labels).sums.mean() > 0.5:
        raise InputError(
            "the targets are 0 and 1 as floating-point numbers, which get mse by default, "
            "but the outputs are far from them, as logits are. "
            'Give loss="cross-entropy", "binary-cross-entropy" or "mse"'
        )
    return "mse"


def _require_binary(samples: Samples) -> None:
    for block in samples.blocks:
        target = Named("binary-cross-entropy").target(block)
        if len(outside := target[(target < 0) | (target > 1)]):
            raise InputError(
                f"binary cross-entropy needs targets from 0 to 1, not {outside[0].item():g}. "
                'Rescale them, or give loss="mse" for regression'
            )


def _with_classes(loss: Named, terms: Terms, batch: Any) -> Named:
    if loss.name != "cross-entropy" or terms.output is None:
        return replace(loss, classes=0 if loss.name == "mse" else 2)
    return replace(loss, classes=terms.output.shape[_class_axis(terms.output, loss.target(batch))])


def _last_operation(output: Tensor) -> str:
    node = output.grad_fn
    while node is not None and node.name().startswith(("View", "Squeeze", "Unsqueeze", "Reshape")):
        node = node.next_functions[0][0]
    return "" if node is None else node.name()
