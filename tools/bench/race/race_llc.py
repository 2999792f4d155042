"""Langevin chains for the local learning coefficient, at equal settings in lossland and in devinterp."""

import statistics
import time
from collections.abc import Mapping
from typing import Any

import h5py
import torch
from race_course import Course
from race_lossland import Lossland, Run
from race_timing import Lap, peak_megabytes
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

BATCH, CHAINS, WARMUP, DRAWS = 64, 4, 300, 600
NBETA, LOCALIZATION, STEP = 200, 300, 3e-5


def write_minimum(course: Course) -> None:
    """The course's files, with the model's own predictions as soft targets, which makes it a minimum."""
    course.write_files()
    inputs = course.data[0]
    with h5py.File(course.folder / "data.h5", "w") as file, torch.no_grad():
        file["inputs"], file["targets"] = inputs, course.new_model()(inputs).softmax(1)


def run_llc(ours: Lossland, course: Course) -> Run:
    chains = {"chains": CHAINS, "warmup": WARMUP, "draws": DRAWS, "batch_size": BATCH}
    density = {"nbeta": NBETA, "localization": LOCALIZATION, "step_size": STEP}
    run = ours.run(
        course.folder, "llc", "model.onnx", data="data.h5", loss="cross-entropy", **chains, **density
    )
    run.passes = run.result["gradients"]
    return run


def devinterp_lap(course: Course, _peer: str, _earlier: Mapping[str, Lap]) -> Lap:
    from devinterp.slt.sampler import sample_single_chain

    model = course.new_model()
    with h5py.File(course.folder / "data.h5") as file:
        inputs, targets = (torch.from_numpy(file[name][()]) for name in ("inputs", "targets"))
    with torch.no_grad():
        start_losses = cross_entropy(model(inputs), targets, reduction="none")
    # Its loader collates a batch sample by sample. Giving it only the rows' numbers spares it that.
    rows: Any = [{"input_ids": row} for row in range(len(inputs))]
    rises: list[list[float]] = [[] for _ in range(CHAINS)]

    def evaluate(network: nn.Module, batch: Any) -> tuple[Tensor, dict[str, Any]]:
        return cross_entropy(network(inputs[batch["input_ids"]]), targets[batch["input_ids"]]), {}

    def record(loss: Tensor, input_ids: Tensor, chain: int, **_others: int) -> None:
        rises[chain].append(NBETA * float(loss - start_losses[input_ids].mean()))

    start = time.perf_counter()
    for chain in range(CHAINS):
        sample_single_chain(
            model,
            rows,
            evaluate,
            param_masks={name: None for name, _ in model.named_parameters()},
            num_draws=DRAWS,
            num_burnin_steps=WARMUP,
            sampling_method_kwargs={"lr": STEP, "nbeta": NBETA, "localization": LOCALIZATION},
            chain=chain,
            seed=chain,
            dataloader_seed=chain,
            micro_callback=record,
            batch_size=BATCH,
        )
    seconds = (time.perf_counter() - start) / (CHAINS * (WARMUP + DRAWS) * BATCH)
    means = [statistics.fmean(chain[WARMUP:]) for chain in rises]
    return Lap(
        "", seconds, statistics.fmean(means), peak_megabytes(), error=statistics.stdev(means) / CHAINS**0.5
    )
