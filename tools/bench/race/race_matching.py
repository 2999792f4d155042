"""Weight matching of two trained networks, against NumPy with SciPy's assignment solver."""

import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from race_lossland import Lossland, Run
from race_timing import Way
from scipy.optimize import linear_sum_assignment
from threadpoolctl import threadpool_limits

# The architecture, and how it is trained on Fashion-MNIST.
NETWORKS: dict[str, tuple[str, dict[str, Any]]] = {
    "mlp": ("mlp:784-512-512-512-10", {"lr": 0.001, "batch_size": 500, "epochs": 8}),
    "resnet20": ("resnet20", {"samples": 10_000, "epochs": 1}),
}
# For each tensor, the group of units on each of its first two axes.
Groups = dict[str, tuple[str | None, ...]]


def groups_of(network: str) -> Groups:
    groups: Groups = {}

    def layer(name: str, norm: str, out: str | None, source: str | None) -> None:
        groups[f"{name}.weight"] = out, source
        for vector in (f"{norm}.weight", f"{norm}.bias") if norm else (f"{name}.bias",):
            groups[vector] = (out,)

    if network == "mlp":
        for number, (source, out) in enumerate(itertools.pairwise([None, "1", "2", "3", None]), 1):
            layer(f"fc{number}", "", out, source)
        return groups
    layer("conv1", "bn1", stream := "1", None)
    for stage, block in itertools.product("123", "012"):
        name = f"layer{stage}.{block}"
        layer(f"{name}.conv1", f"{name}.bn1", name, stream)
        layer(f"{name}.conv2", f"{name}.bn2", stage, name)
        if stream != stage:
            layer(f"{name}.downsample.0", f"{name}.downsample.1", stage, stream)
        stream = stage
    layer("fc", "", None, stream)
    return groups


def matched_distance(groups: Groups, a: dict[str, Any], b: dict[str, Any]) -> float:
    """Algorithm 1 of Ainsworth, Hayase and Srinivasa 2023."""
    uses: dict[str, list[tuple[str, int]]] = {}
    for name, axes in groups.items():
        for axis, group in enumerate(axes):
            if group:
                uses.setdefault(group, []).append((name, axis))
    orders = {group: np.arange(a[name].shape[axis]) for group, ((name, axis), *_) in uses.items()}

    def reordered(name: str, but: int = -1) -> Any:
        tensor = b[name]
        for axis, group in enumerate(groups[name]):
            tensor = tensor.take(orders[group], axis) if group and axis != but else tensor
        return tensor

    def rows(tensor: Any, axis: int) -> Any:
        return tensor.swapaxes(0, axis).reshape(tensor.shape[axis], -1)

    random, gained = np.random.default_rng(0), True
    while gained:
        gained = False
        for group in random.permutation(list(uses)):
            gains: Any = sum(
                rows(a[name], axis) @ rows(reordered(name, axis), axis).T for name, axis in uses[group]
            )
            places, order = linear_sum_assignment(gains, maximize=True)
            gained |= gains[places, order].sum() > gains[places, orders[group]].sum()
            orders[group] = order
    return float(np.sqrt(sum(np.sum((a[name] - reordered(name)) ** 2) for name in groups)))


def matching_run(network: str) -> Callable[[Lossland, Path], Run]:
    """As for the peer, the models are in memory already."""

    def run(ours: Lossland, folder: Path) -> Run:
        architecture, recipe = NETWORKS[network]
        files = [f"{network}-{seed}.h5" for seed in (1, 2)]
        for seed, file in enumerate(files, 1):
            if not (folder / file).exists():
                ours.run(folder, "train", architecture, data="fashion-mnist", seed=seed, out=file, **recipe)
        whole = ours.run(folder, "align", files[0], to=files[1])
        (folder / f"{network}.distance").write_text(str(whole.result["distance_after"]))
        printed = ours.execute([ours.build / "lossland-bench", "--match", *files], folder)[0]
        whole.seconds = float(re.findall(r"([\d.]+) ms", printed)[0]) / 1e3
        return whole

    return run


def matching_ways(network: str) -> Callable[[str, Path], list[Way]]:
    def ways(_peer: str, folder: Path) -> list[Way]:
        groups, models = groups_of(network), []
        for seed in (1, 2):
            with h5py.File(folder / f"{network}-{seed}.h5") as file:
                models.append({name: file[f"tensors/{name}"][()] for name in groups})

        # The two reach different local optima, so they cannot agree. But lossland's must be as good.
        def judged(distance: float) -> float:
            if (ours := float((folder / f"{network}.distance").read_text())) > 1.01 * distance:
                raise RuntimeError(f"lossland left a distance of {ours}, but SciPy only {distance}")
            return distance

        def on_threads(name: str, threads: int) -> Way:
            def prepare(_size: int, _count: int) -> Callable[[], float]:
                threadpool_limits(threads)
                return lambda: matched_distance(groups, *models)

            return Way(name, [1], prepare, judged)

        # Such small products may be faster without BLAS's threads.
        return [on_threads("one thread", 1), on_threads("all threads", len(os.sched_getaffinity(0)))]

    return ways
