"""Keeps the random numbers of a training run as they would be without a monitor."""

import contextlib
import random
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch

# How deep generators are looked for, as in loader.dataset.dataset.transform.transforms[0].generator.
_DEPTH = 8
# A longer list or dict holds samples.
_MOST_ITEMS = 64


def _generators_in(owners: list[Any]) -> Iterator[Any]:
    seen: set[int] = set()
    for _ in range(_DEPTH):
        held: list[Any] = []
        for owner in owners:
            if id(owner) in seen or isinstance(owner, type | ModuleType | torch.Tensor):
                continue
            seen.add(id(owner))
            if isinstance(
                owner, torch.Generator | np.random.Generator | np.random.RandomState | random.Random
            ):
                yield owner
            elif isinstance(owner, list | tuple | dict):
                if len(owner) <= _MOST_ITEMS:
                    held += owner.values() if isinstance(owner, Mapping) else owner
            else:
                held += getattr(owner, "__dict__", {}).values()
        owners = held


@contextlib.contextmanager
def same_random_numbers(*owners: Any) -> Iterator[None]:
    """Afterwards, restores the global generators, and those that these objects hold."""
    with contextlib.ExitStack() as stack:
        if torch.cuda.is_initialized():
            stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        for generator in [torch.default_generator, np.random, random, *_generators_in(list(owners))]:
            if isinstance(generator, np.random.Generator):
                stack.callback(setattr, generator.bit_generator, "state", generator.bit_generator.state)
            elif hasattr(generator, "get_state"):
                stack.callback(generator.set_state, generator.get_state())
            elif not isinstance(generator, random.SystemRandom):
                stack.callback(generator.setstate, generator.getstate())
        yield
