"""A loss that the user gives as a function of the model alone, whole or in named terms."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._core import InputError
from .losses import UsersLoss
from .reductions import Watcher

# A training step often returns its total beside the parts, which would then count twice.
_TOTALS = {"loss", "sum", "total", "total_loss"}


@dataclass(frozen=True)
class Closure(UsersLoss):
    function: Callable[..., Any]
    # Whether the function returns residuals, whose mean square is the loss.
    of_residuals: bool = False
    # The one term that counts, or None for their sum.
    term: str | None = None
    name = "a closure's loss"

    def term_names(self, model: nn.Module) -> list[str]:
        return [name for name in self._parts(model) if name is not None]

    def _parts(self, model: nn.Module) -> dict[str | None, Tensor]:
        """What the function returns, by name. A lone tensor has the name None."""
        returned = self.function(model) if _needs_argument(self.function) else self.function()
        parts: dict[str | None, Any] = {None: returned}
        if isinstance(returned, Mapping):
            parts = {str(name): part for name, part in returned.items()}
        if not parts:
            raise InputError("the closure returned a dict without any terms")
        for name, part in parts.items():
            what = "the loss" if name is None else f"the term {name!r}"
            if not (isinstance(part, Tensor) and part.is_floating_point()):
                kind = part.dtype if isinstance(part, Tensor) else type(part).__name__
                raise InputError(f"{what} must be a real tensor that PyTorch can differentiate, not {kind}")
            if len(parts) > 1 and str(name).lower() in _TOTALS:
                raise InputError(
                    f"lossland adds up the terms, and {name!r} seems to be their sum already. "
                    "Leave it out, or give it another name if it is a term"
                )
        return parts

    def refuse_residuals_as_losses(self, model: nn.Module) -> None:
        for part in () if self.of_residuals else self._parts(model).values():
            if (part < 0).any() and (part > 0).any():
                raise InputError(
                    "the closure returns numbers of both signs, not one loss. If they are residuals, give "
                    "the function as residuals=... instead. If they are losses, return their mean"
                )

    def _call(self, model: nn.Module, batch: Any, watcher: Watcher) -> tuple[Any, Any]:
        with watcher:
            parts = self._parts(model)
        chosen = list(parts.values()) if self.term is None else [parts[self.term]]
        if not self.of_residuals:
            return sum(part.mean() for part in chosen), None
        # One residual may be computed from another, but the Gauss-Newton matrix treats them as separate.
        residuals = [part.view_as(part) for part in chosen]
        return sum(torch.square(part).mean() for part in residuals), residuals


def _needs_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False
