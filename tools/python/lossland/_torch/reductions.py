"""Watches a loss that the user wrote, to see what it divides by and whether it broadcasts by mistake."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .settings import name_of

_LOSSES = ("_loss", "cross_entropy", "cross_entropy_with_logits", "kl_div")
# The kinds of denominator, the most telling first.
LOSS_FUNCTION, MEAN, DIVISION = range(3)
# A kind of denominator, and how many of that kind came before it.
Denominator = tuple[int, int]


class Crossed(Exception):
    """An output and a target were about to be broadcast against each other, as (N, 1) and (N,) are."""

    def __init__(self, output: torch.Size, target: torch.Size) -> None:
        self.output, self.target = list(output), list(target)


class Watcher(TorchFunctionMode):
    def __init__(self, comparisons: tuple[str, ...], target: Any = None) -> None:
        """If `comparisons` names any operations, they and PyTorch's losses may raise Crossed. So may every
        operation that broadcasts the target, or something computed from it."""
        super().__init__()
        self._comparisons = comparisons
        self._from_target = {id(target): target} if comparisons and isinstance(target, Tensor) else {}
        self.denominators: dict[Denominator, float] = {}
        # The results of loss functions with reduction="sum".
        self.summed_losses: list[Tensor] = []
        self.has_sum = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        is_loss = name.endswith(_LOSSES) and "reduction" in kwargs
        compares = name in self._comparisons or (self._comparisons and is_loss and not _takes_labels(name))
        if compares and len(args) > 1 and _are_crossed(*args[:2]):
            raise Crossed(*(x.shape for x in sorted(args[:2], key=lambda x: not x.requires_grad)))
        result = func(*args, **kwargs)
        if self._from_target:
            self._follow_target(_tensors_in((args, kwargs)), _tensors_in(result))
        if not (isinstance(result, Tensor) and result.ndim == 0 and result.is_floating_point()):
            return result
        if name == "sum" or (is_loss and kwargs["reduction"] == "sum"):
            self.has_sum = True
            self.summed_losses += [result] * is_loss
        elif is_loss:
            self._add(LOSS_FUNCTION, _terms_of(func, args, kwargs))
        elif name == "mean" and args:
            self._add(MEAN, args[0].numel())
        elif name in ("div", "div_", "true_divide") and len(args) == 2:
            self._add(DIVISION, args[1].item() if isinstance(args[1], Tensor) else args[1])
        return result

    def _follow_target(self, operands: list[Tensor], results: list[Tensor]) -> None:
        for target in (x for x in operands if id(x) in self._from_target):
            for output in (x for x in operands if _are_crossed(x, target)):
                if any(result.numel() == len(output) * output.numel() for result in results):
                    raise Crossed(output.shape, target.shape)
            self._from_target |= {id(result): result for result in results if not result.requires_grad}

    def _add(self, kind: int, count: float) -> None:
        self.denominators[kind, sum(key[0] == kind for key in self.denominators)] = float(count)


def _takes_labels(name: str) -> bool:
    return name in ("cross_entropy", "nll_loss", "multi_margin_loss", "ctc_loss")


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _are_crossed(a: Any, b: Any) -> bool:
    """Pairwise differences are spared: they are written as (N, 1) against (1, N), or within one tensor."""
    return (
        isinstance(a, Tensor)
        and isinstance(b, Tensor)
        and a.ndim != b.ndim
        and a.requires_grad != b.requires_grad
        and a.shape[:1] == b.shape[:1] != (1,)
        and [n for n in a.shape if n != 1] == [n for n in b.shape if n != 1]
    )


@torch.no_grad()
def _terms_of(function: Any, args: Any, kwargs: dict[str, Any]) -> float:
    """What one of PyTorch's losses divides its sum by."""
    if name_of(function) in ("cross_entropy", "nll_loss") and not args[1].is_floating_point():
        labels, weight = args[1][args[1] != kwargs["ignore_index"]], kwargs["weight"]
        return labels.numel() if weight is None else float(weight[labels.long()].sum())
    if kwargs["reduction"] == "batchmean":
        return len(args[0])
    return int(function(*args, **kwargs | {"reduction": "none"}).numel())
