"""The peak resident size of whole processes, against --memory."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest

PROGRAM = str(Path(__file__).parents[2] / "build/lossland")
MIB = 1 << 20
# A child's peak starts from its parent's size, so a small process stands between.
MEASURE = (
    "import os, sys; pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ); "
    "_, status, usage = os.wait4(pid, 0); print(usage.ru_maxrss, file=sys.stderr); "
    "sys.exit(os.waitstatus_to_exitcode(status))"
)

# A vector of its parameters is 4 MiB, so one that is not counted shows.
WIDE = "mlp:512-1024-3 --data few.h5"
CONVOLUTIONAL = "resnet20 --data images.h5"
JOBS = [
    f"info {WIDE}",
    "slice mlp:2-2-3 --data tall.h5 --x 3",
    "train mlp:2-2-3 --data tall.h5 --batch-size 0 --epochs 1",
    f"convert {WIDE} --precision float64",
    f"evaluate {WIDE} --test-data few.h5",
    "evaluate --trajectory steps --data few.h5",
    f"slice {WIDE} --x 3 --y 3 --repeats 2",
    f"slice {WIDE} --x 3 --y 3 --directions eigen --max-products 20",
    f"slice {WIDE} --x 2 --curvature --max-products 16",
    "slice --trajectory steps --directions pca --data few.h5 --x 3 --y 3",
    "slice --function himmelblau --x 400 --y 400",
    f"align {WIDE} --to trained.h5",
    f"align {WIDE} --to trained.h5 --method activations",
    f"merge {WIDE} --to trained.h5 --repair",
    f"slice {WIDE} --to trained.h5 --align --repair --x 3",
    f"connect {WIDE} --to trained.h5 --steps 4 --points 3 --bends 2",
    f"connect {WIDE} --to trained.h5 --steps 4 --points 3 --saddle --saddle-steps 2 --max-products 12",
    f"analyze {WIDE} --to trained.h5 --plan connect:steps=4",
    f"slice {CONVOLUTIONAL} --x 3 --batch-norm recompute",
    f"spectrum {WIDE} --top 1 --bottom 0",
    f"spectrum {WIDE} --top 3 --bottom 1 --samples 16 --tolerance 0.01 --precision float64",
    f"spectrum {WIDE} --top 1 --bottom 0 --trace-products 12 --density-steps 4 --layer-products 20",
    f"spectrum {CONVOLUTIONAL} --top 1 --bottom 0 --max-products 4 --batch-norm batch --batch-norm-size 16",
    f"spectrum {CONVOLUTIONAL} --samples 2 --no-sampling-error --top 1 --bottom 0 --layer-products 8",
    f"sharpness {WIDE} --steps 4 --draws 2 --batch-size 16",
    f"llc {WIDE} --draws 8 --warmup 8 --batch-size 16 --per-layer",
    f"llc {WIDE} --draws 8 --warmup 0 --sampler hmc --chains 2",
    f"classify {WIDE} --max-products 32",
    f"classify {WIDE} --refine --refine-steps 2 --refine-products 12 --max-products 32",
    "classify --function pairs:200000 --at 0",
    f"train {WIDE} --epochs 1 --batch-size 16",
    f"train {WIDE} --epochs 1 --batch-size 16 --track 2",
    f"train {CONVOLUTIONAL} --epochs 1",
    f"optimize {WIDE} --optimizer gd,adam --steps 1 --grid 3 --max-products 32",
    f"dimension {WIDE} --dims 100 --seeds 2 --epochs 1 --lr 0.01 --baseline-lr 0.001 --projection dense",
    f"analyze {WIDE} --plan spectrum:top=1,bottom=1,max-products=30 --plan slice:x=3,y=3",
]


@dataclass
class Run:
    status: int
    out: str
    err: str
    peak: int


def run(job: str, *more: str) -> Run:
    words = [PROGRAM, *job.split(), *more, "--json", "-o", "r.h5", "--force"]
    done = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, *words], capture_output=True, text=True, timeout=600
    )
    err, _, kibibytes = done.stderr.rstrip().rpartition("\n")
    return Run(done.returncode, done.stdout, err, int(kibibytes) << 10)


def figure_for(job: str) -> int:
    """In MiB, from the refusal."""
    refused = run(job, "--memory", "1M")
    asked = re.search(r"needs .* of memory .* Give --memory (\d+)M", refused.err)
    assert refused.status == 2 and asked, refused.err
    assert refused.out == "" and "At the model" not in refused.err
    return int(asked[1])


def asks_no_more(job: str, than: str) -> bool:
    """A figure includes the resident size, so two equal needs can round to different MiB in single runs."""
    return any(figure_for(job) <= figure_for(than) for _ in range(8))


def write_data(file: Path | str, samples: int, *shape: int) -> None:
    generator = np.random.default_rng(0)
    with h5py.File(file, "w") as data:
        inputs = data.create_dataset("inputs", (samples, *shape), np.float32)
        for first in range(0, samples, 4096):
            inputs[first : first + 4096] = generator.random((min(4096, samples - first), *shape), np.float32)
        data["targets"] = generator.integers(0, 3, samples)


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    made = tmp_path_factory.mktemp("memory")
    write_data(made / "few.h5", 32, 512)
    write_data(made / "tall.h5", 400_000, 2)
    write_data(made / "images.h5", 32, 3, 16, 16)
    train = f"train {WIDE} --epochs 1 --batch-size 16 --checkpoints steps -o trained.h5"
    subprocess.run([PROGRAM, *train.split()], cwd=made, check=True, capture_output=True)
    return made


@pytest.fixture(autouse=True)
def in_folder(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("job", JOBS)
def test_a_refused_job_runs_within_the_figure_that_it_asked_for(job: str) -> None:
    figure = figure_for(job)
    done = run(job, "--memory", f"{figure}M", "--threads", "4")
    assert done.status in (0, 3), done.err
    assert done.peak <= figure * MIB
    # What may be wanted only near a critical point cannot be known beforehand.
    if not job.startswith(("classify", "optimize", "analyze")):
        assert figure * MIB <= 1.3 * done.peak + 20 * MIB


@pytest.mark.parametrize("job", ["spectrum --top 1 --bottom 0 --max-products 3", "slice --x 3", "evaluate"])
def test_what_is_borrowed_stays_within_the_memory_and_changes_nothing(job: str) -> None:
    write_data("many.h5", 200, 3, 16, 16)
    job += " resnet20 --data many.h5"
    figure = figure_for(job)
    ample = run(job, "--threads", "3")
    for limit in (figure + 15, figure + 50):
        tight = run(job, "--memory", f"{limit}M", "--threads", "8")
        assert tight.peak <= limit * MIB
        assert json.loads(tight.out) == json.loads(ample.out)


def test_a_nearly_critical_point_without_room_for_its_test_is_refused_with_the_figure() -> None:
    with h5py.File("zeros.h5", "w") as data:
        data["inputs"] = np.zeros((4, 512), np.float32)
        data["targets"] = np.zeros((4, 3), np.float32)
    with h5py.File("zero-weights.h5", "w") as weights:
        for layer, shape in (("fc1", (1024, 512)), ("fc2", (3, 1024))):
            weights[f"{layer}.weight"] = np.zeros(shape, np.float32)
            weights[f"{layer}.bias"] = np.zeros(shape[0], np.float32)
    critical = (
        "classify mlp:512-1024-3 --weights zero-weights.h5 --data zeros.h5 --loss mse --max-products 32"
    )
    figure = figure_for(critical)
    less = ["--memory", f"{figure - 20}M"]
    assert run(
        critical.replace("--weights zero-weights.h5 --data zeros.h5", "--data few.h5"), *less
    ).status in (
        0,
        3,
    )
    refused = run(critical, *less)
    assert refused.status == 2 and "nearly critical" in refused.err and "Give --memory" in refused.err
    done = run(critical, "--memory", f"{figure}M")
    assert json.loads(done.out)["verdict"] != "not-critical" and done.peak <= figure * MIB


def test_data_ten_times_the_memory_gives_the_same_result_within_it() -> None:
    limit = 48
    write_data("large.h5", 10 * limit * MIB // (4 * 4096), 4096)
    try:
        for job in ("evaluate", "slice --x 3"):
            job += " mlp:4096-2-3 --data large.h5"
            streamed, in_memory = run(job, "--memory", f"{limit}M"), run(job, "--memory", "3G")
            assert streamed.status in (0, 3), streamed.err
            assert streamed.peak <= limit * MIB < in_memory.peak / 10
            assert json.loads(streamed.out) == json.loads(in_memory.out)
    finally:
        Path("large.h5").unlink()


def test_data_that_was_read_ahead_gives_way_to_the_job() -> None:
    write_data("some.h5", 6000, 512)
    job = "sharpness mlp:512-4096-3 --data some.h5 --samples 8 --steps 2 --restarts 1 --draws 2"
    figure = figure_for(job)
    assert Path("some.h5").stat().st_size < (figure - 32) * MIB / 4
    done = run(job, "--memory", f"{figure}M")
    assert done.status == 0 and done.peak <= figure * MIB


@pytest.mark.parametrize("job", ["slice --x 3", "spectrum --top 1 --bottom 0", "evaluate"])
def test_only_some_tensors_never_need_more_than_all(job: str) -> None:
    job += " mlp:512-2048-2048-3 --data few.h5"
    assert asks_no_more(f"{job} --only fc1.weight --only fc2.weight --only fc3.bias", job)


@pytest.mark.parametrize("command", ["spectrum", "analyze"])
def test_most_of_a_huge_model_needs_no_more_than_all_of_it(command: str) -> None:
    job = f"{command} mlp:512-3072-3072-3 --data few.h5"
    assert asks_no_more(f"{job} --only fc2.weight", job)


def test_data_that_cannot_be_streamed_is_refused_before_it_is_read() -> None:
    np.savez_compressed("zeros.npz", x=np.zeros((200_000, 512), np.float32), y=np.arange(200_000) % 3)
    refused = run("evaluate mlp:512-2-3 --data zeros.npz", "--memory", "200M")
    assert refused.status == 2 and "zeros.npz" in refused.err and "--memory" in refused.err
    assert refused.peak <= 200 * MIB


def test_the_default_refuses_what_no_machine_holds() -> None:
    refused = run("spectrum mlp:512-20000-3 --data few.h5 --top 10000 --bottom 10000")
    assert refused.status == 2 and "the default" in refused.err and "a lower --top" in refused.err
