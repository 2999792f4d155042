"""Settles how the batches of a loss add up, by comparing each batch with its two parts."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._core import InputError
from .batches import Samples, leaves, rows_of, sample_count
from .choice import nearby_point
from .engine import Network
from .losses import Observation, UsersLoss, Weight, split_batch
from .reductions import DIVISION, LOSS_FUNCTION, Denominator
from .settings import TorchError, explained

# Arrays are taken as one batch up to this many numbers or batches, if their loss needs that.
_MOST_NUMBERS, _MOST_BATCHES = 2**22, 4
# The relative misfit that rounding explains, and that of a model which draws random numbers.
_ROUNDING = {"float32": 1e-5, "float64": 1e-6}
_NOISE = 0.2

# A batch and its parts.
_Split = Sequence[Observation]


def weighed(network: Network) -> Network:
    """With batches that add up to the loss of all samples at once, wherever that has a meaning."""
    loss, sets = network.loss, network.sets
    is_cut = not all(samples.is_one_batch for samples in sets.values())
    adds_up = True
    # BatchNorm's fixed batches cut even a lone batch.
    if isinstance(loss, UsersLoss) and (is_cut or network.module.batch_norms):
        weight, adds_up = _weight_of(network, loss)
        loss = replace(loss, weight=weight)
    if adds_up and is_cut and not all(samples.came_in_batches for samples in sets.values()):
        adds_up = _samples_are_apart(network)
    if not adds_up:
        sets = {name: _uncut(name, samples) for name, samples in sets.items()}
    network.loss, network.sets = loss, sets
    return network


def _uncut(name: str, samples: Samples) -> Samples:
    if samples.came_in_batches or samples.is_one_batch:
        return samples
    numbers = sum(leaf.numel() for leaf in leaves(samples.blocks) if isinstance(leaf, Tensor))
    if len(samples.blocks) > 1 or (
        numbers > _MOST_NUMBERS and len(samples) > _MOST_BATCHES * samples.batch_size
    ):
        raise InputError(
            f"the loss of {name} depends on how its samples are cut into batches, since the model or the "
            "loss compares or counts them. Give a DataLoader with the batches of training, or "
            f"batch_size={len(samples)} for all samples at once"
        )
    return replace(samples, batch_size=len(samples))


def _parts(batch: Any) -> list[Any]:
    """The batch and two parts of it, which are unequal so that a wrong weight shows."""
    cut = max((sample_count(batch) or 0) // 3, 1)
    return [rows_of(batch, rows) for rows in (slice(None), slice(cut), slice(cut, None))]


def _samples_are_apart(network: Network) -> bool:
    """Whether a sample's output is the same in any batch. The loss may hide a small difference."""
    module, batch = network.module, rows_of(network.example(), slice(9))
    if network.is_random or (sample_count(batch) or 0) < 2:
        return True

    def compare() -> bool:
        outputs = [network.loss.terms(module.model, part).outputs for part in _parts(batch)]
        for whole, *parts in zip(*outputs, strict=True):
            if whole.shape[:1] == (sample_count(batch),):
                # A masked logit is -infinity.
                whole, joined = (
                    x.nan_to_num(0, 0, 0) for x in (whole, torch.cat([x.flatten() for x in parts]))
                )
                spread = (whole - whole.mean(0)).norm()
                if (whole.flatten() - joined).norm() > 1e-3 * spread + 2e-6 * whole.norm():
                    return False
        return True

    try:
        return module.run(module.perturbed(0.05), compare)
    except TorchError:
        # The model takes only batches of the size that the user gave.
        return True


def _weight_of(network: Network, loss: UsersLoss) -> tuple[Weight, bool]:
    """The weight of a batch, and whether the loss of a batch is then that of its parts."""
    module, first = network.module, network.example()
    sets = [replace(samples, batch_size=max(samples.batch_size, 4)) for samples in network.sets.values()]
    splits: list[_Split] = []
    wholes: list[Observation] = []

    def observe(batch: Any) -> Observation:
        seen = loss.observe(module.model, batch)
        seen.watcher.summed_losses = [each for each in seen.watcher.summed_losses if each is seen.loss]
        return seen._replace(loss=seen.loss.detach(), outputs=())

    def observe_all() -> None:
        for batch in (batch for samples in sets for batch in samples.batches(module.precision)):
            if (sample_count(batch) or 0) < 2:
                wholes.append(observe(batch))
                continue
            whole, *parts = _parts(batch)
            wholes.append(observe(whole))
            # Some losses work only on whole batches.
            with contextlib.suppress(TorchError), explained():
                splits.append([wholes[-1], *map(observe, parts)])

    nearby = nearby_point(module, loss, first)
    module.run({name: tensor.detach() for name, tensor in nearby.items()}, observe_all)
    denominators = sorted(set.intersection(*(set(seen.watcher.denominators) for seen in wholes)))
    if not splits:
        return _unchecked_weight(wholes, denominators), True

    # Labels weigh by their number, as in the usual losses, and other targets by their samples.
    target = split_batch(first)[1]
    has_values = isinstance(target, Tensor) and target.is_floating_point()
    means: list[Weight] = ["samples", *denominators] if has_values else [*denominators, "samples"]
    misfits = {weight: _misfit(splits, weight) for weight in [*means, "sum"]}
    best = min(misfits.values())
    if best > (_NOISE if network.is_random else _ROUNDING[module.precision]):
        usual = [w for w in means if w == "samples" or w[0] == LOSS_FUNCTION]
        return usual[0], False
    weight = next(weight for weight, misfit in misfits.items() if misfit <= 2 * best + 2e-7)
    # A sum that is divided by the loader's batch size is meant as a mean.
    own = next(iter(network.sets.values()))
    divisors = [wholes[0].size(key) for key in denominators if key[0] == DIVISION]
    is_mean = weight == "sum" and own.came_in_batches and own.batch_size in divisors
    return "samples" if is_mean else weight, True


def _misfit(splits: list[_Split], weight: Weight) -> float:
    """How far the batches' losses are from the sums of their parts', relatively."""
    error = magnitude = 0.0
    for split in splits:
        sizes = [size for seen in split if (size := seen.size(weight)) is not None]
        # A loss may clamp its denominator to 1, or add a little to it, in case it is 0.
        slack = 1e-3 * sizes[0] + (1 in sizes[1:] and sizes[0] > 1) if sizes else 0
        if len(sizes) < len(split) or abs(sizes[0] - sum(sizes[1:])) > slack:
            return math.inf
        whole, *parts = (seen.total(weight).item() for seen in split)
        error, magnitude = error + abs(whole - sum(parts)), magnitude + sum(map(abs, parts))
    return math.inf if math.isnan(error) else error / (magnitude or 1)


def _unchecked_weight(wholes: list[Observation], denominators: list[Denominator]) -> Weight:
    """For batches that cannot be cut, such as graphs, the loss's own denominator has to do."""
    if len(wholes) == 1:
        return "samples"
    for key in denominators:
        if key[0] == LOSS_FUNCTION or len({seen.size(key) for seen in wholes}) > 1:
            return key
    if all(seen.watcher.summed_losses for seen in wholes):
        return "sum"
    if all(seen.samples for seen in wholes) and (denominators or not wholes[0].watcher.has_sum):
        return "samples"
    if denominators:
        return denominators[0]
    raise InputError(
        "it is unknown what these batches weigh, since they cannot be cut and their loss shows no mean. "
        "End the loss in .mean(), or divide it by the size of its batch"
    )
