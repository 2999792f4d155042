"""The GPU executor without a GPU: on PoCL, and on stand-ins for NVIDIA's libraries."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
PROGRAM = str(BUILD / "lossland")
SUITE, EXECUTOR = BUILD / "tests/test_landscapes_backends", BUILD / "tests/gpu/test_gpu_executor"
DRIVER, COMPILER = BUILD / "cuda_double/driver", BUILD / "cuda_double/compiler"
DOUBLE = {"LD_LIBRARY_PATH": f"{DRIVER}:{COMPILER}"}
MLP = ["mlp:2-6-2", "--data", "spirals", "--samples", "48", "--activation", "tanh"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--quiet"]
FORMULA = ["evaluate", "--function", "exp(x1) + x2^2", "--at", "1,2"]

needs_cuda_headers = pytest.mark.skipif(not DRIVER.exists(), reason="built without a CUDA toolkit")
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="MPI is not installed")


@pytest.fixture(autouse=True)
def caches(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(BUILD / "gpu-cache"))
    # PoCL would compile each kernel a second time, for its size of group.
    monkeypatch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")


def call(*words: object, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, env=os.environ | variables)


def result(*words: object, **variables: str) -> Any:
    done = call(PROGRAM, *words, "--json", **variables)
    assert done.returncode in (0, 3), done.stderr
    return json.loads(done.stdout)


def refusal(*words: object, **variables: str) -> str:
    done = call(PROGRAM, *words, **variables)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def passes(*words: object, **variables: str) -> None:
    done = call(*words, **variables)
    assert done.returncode == 0 and "All tests passed" in done.stdout, done.stdout[-4000:] + done.stderr


def test_the_conformance_suite_on_opencl() -> None:
    """PoCL compiles thousands of kernels for the whole suite. So this takes two seeds of each random case,
    and leaves out the cases that are made for the CPU's own methods, unless LOSSLAND_TEST_ALL is set."""
    if os.environ.get("LOSSLAND_TEST_ALL"):
        return passes(SUITE, LOSSLAND_TEST_DEVICE="opencl")
    left_out = ["~*Winograd*", "~random networks*", "~large products*"]
    passes(SUITE, *left_out, LOSSLAND_TEST_DEVICE="opencl", LOSSLAND_TEST_SEEDS="2")


def test_the_executor_on_opencl() -> None:
    """PoCL takes ten seconds to compile each random plan."""
    passes(EXECUTOR, LOSSLAND_TEST_DEVICE="opencl", LOSSLAND_TEST_SEEDS="2")


@needs_cuda_headers
def test_the_executor_on_cuda() -> None:
    passes(EXECUTOR, LOSSLAND_TEST_DEVICE="cuda", **DOUBLE)


@needs_cuda_headers
def test_compiled_kernels_and_cublas_on_small_graphs() -> None:
    """A GPU gives nearly every step a kernel of its own, which small graphs do not get on PoCL."""
    cases = "views*,products of matrices*,*transposed convolutions,pooling,*match libm*,*random vectors*"
    large = {"LOSSLAND_TEST_PATHS": "large", "LOSSLAND_TEST_SEEDS": "2"}
    passes(SUITE, cases, LOSSLAND_TEST_DEVICE="cuda", **large, **DOUBLE)


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> list[Path]:
    files = [tmp_path_factory.mktemp("models") / "model.h5" for _ in range(2)]
    for seed, file in enumerate(files):
        result("train", *MLP, "--epochs", 30, "--seed", seed, "-o", file)
    return files


# A and B stand for two trained models. Each command has the keys in which a device must agree with the CPU.
DATA = "--data spirals --samples 48"
COMMANDS = {
    "info": ("A", ["parameters"]),
    "evaluate": (f"A {DATA}", ["loss", "accuracy", "standard_error"]),
    "slice": (f"A {DATA} --x=-1:1:3 --y=-1:1:3", ["loss"]),
    "sharpness": (f"A {DATA} --steps 3", ["worst"]),
    "spectrum": (f"A {DATA} --top 2 --bottom 1 --trace", ["top", "bottom", "trace"]),
    "classify": (f"A {DATA}", ["gradient_norm"]),
    "optimize": ("--function rosenbrock --at=-1,1 --steps 5", []),
    "train": (f"{' '.join(MLP)} --normalization batch --epochs 2", ["loss"]),
    "dimension": (f"{' '.join(MLP)} --dims 3 --seeds 1 --epochs 2", []),
    "analyze": (f"A {DATA} --budget 5s", []),
    "align": (f"A --to B {DATA} --method activations", ["distance_after", "barrier_after"]),
    "merge": (f"A --to B {DATA} --repair", ["loss"]),
    "connect": (f"A --to B {DATA} --steps 5", ["barrier"]),
    "llc": (f"A {DATA} --chains 2 --draws 100 --step-size 1e-4", []),
}


def numbers(value: Any) -> Iterator[Any]:
    for item in value if isinstance(value, list) else [value]:
        yield from numbers(item) if isinstance(item, list) else [item]


def test_every_command_that_computes_is_listed() -> None:
    lines = call(PROGRAM, "help").stdout.splitlines()
    names = {line.split()[0] for line in lines if line.startswith("  ") and line[2].isalpha()} - {"lossland"}
    assert names - {"plot", "convert"} == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_on_opencl(command: str, models: list[Path], tmp_path: Path) -> None:
    text, keys = COMMANDS[command]
    words = [{"A": models[0], "B": models[1]}.get(word, word) for word in text.split()]
    found, expected = (
        result(command, *words, "--precision", "float64", "--device", name, "-o", tmp_path / f"{name}.h5")
        for name in ("opencl", "cpu")
    )
    assert found.keys() == expected.keys() or command == "analyze"
    for key in keys:
        assert [*numbers(found[key])] == pytest.approx([*numbers(expected[key])], rel=1e-6, abs=1e-9)


def test_runs_repeat_exactly_with_any_number_of_threads(models: list[Path], tmp_path: Path) -> None:
    words = ["spectrum", models[0], *DATA.split(), "--device", "opencl", "--force", "-o", tmp_path / "a.h5"]
    assert result(*words, "--threads", 1)["top"] == result(*words, "--threads", 3)["top"]


def test_ctrl_c_keeps_what_there_is(tmp_path: Path) -> None:
    """PoCL's compiler would take the signals for itself."""
    words = [
        "slice",
        *MLP,
        "--x=-1:1:900",
        "--y=-1:1:900",
        "--device",
        "opencl",
        "-o",
        str(tmp_path / "a.h5"),
    ]
    with subprocess.Popen(
        [PROGRAM, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout and process.stdout.readline()
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert "lossland: interrupted" in process.communicate(timeout=60)[1]
    assert process.returncode == 130


def test_devices_are_listed() -> None:
    listing = result("info", "--devices")
    assert {"cpu", "opencl:0"} <= {device["name"] for device in listing["devices"]}
    listing = result("info", "--devices", OCL_ICD_VENDORS="/nonexistent")
    assert any("OpenCL finds no device" in note for note in listing["notes"])


def test_a_wrong_or_missing_device_is_refused() -> None:
    for name in ("gpu", "cuda:", "opencl:-1", "opencl:0x", "cpu:0"):
        assert "is not a device" in refusal(*FORMULA, "--device", name)
    assert "there is no device opencl:99" in refusal(*FORMULA, "--device", "opencl:99")
    assert "pocl-opencl-icd" in refusal(*FORMULA, "--device", "opencl", OCL_ICD_VENDORS="/nonexistent")


@needs_cuda_headers
def test_cuda_refuses_what_it_cannot_trust_or_hold(tmp_path: Path) -> None:
    def said(*words: object, **variables: str) -> str:
        return refusal(*words, "--device", "cuda", "-o", tmp_path / "a.h5", **DOUBLE | variables)

    assert result(*FORMULA, "--device", "cuda", **DOUBLE)["loss"] == pytest.approx(6.718281828459)
    assert "does not agree with the CPU: the loss" in said(*FORMULA, CUDA_DOUBLE_FAULT="1")
    assert "does not agree with the CPU" in said("evaluate", *MLP, CUDA_DOUBLE_FAULT="1")
    assert "the Hessian product is off" in said("evaluate", *MLP, CUDA_DOUBLE_FAULT="2")
    assert "Stop other programs" in said(*FORMULA, CUDA_DOUBLE_OPENING="2")
    assert "another program has the GPU" in said(*FORMULA, CUDA_DOUBLE_OPENING="46")
    assert "no CUDA-capable device" in said(*FORMULA, CUDA_DOUBLE_DEVICES="0")
    assert "cannot compile for this GPU (sm_52)" in said(*FORMULA, CUDA_DOUBLE_ARCH="52")
    wide = ["mlp:2-160-160-2", "--data", "spirals"]
    assert "less than full precision" in said("evaluate", *wide, CUDA_DOUBLE_TF32="1")
    assert "of memory on cuda:0" in said("spectrum", *wide, "--top", 60, CUDA_DOUBLE_MEMORY=str(4 << 20))


@needs_cuda_headers
def test_products_are_replayed_as_graphs_unless_the_capture_fails(tmp_path: Path) -> None:
    words = [PROGRAM, "spectrum", *MLP, "--device", "cuda", "--json", "--force", "-o", tmp_path / "a.h5"]
    replayed, plain = (call(*words, CUDA_DOUBLE_LOG="1", CUDA_DOUBLE_FAULT=fault, **DOUBLE) for fault in "03")
    found = json.loads(replayed.stdout)
    assert found["top"] == json.loads(plain.stdout)["top"]
    assert replayed.stderr.count("launched a graph") >= found["products"] / 2
    assert "launched a graph" not in plain.stderr


@needs_cuda_headers
def test_kernels_are_kept_on_disk_and_a_damaged_one_is_made_again(tmp_path: Path) -> None:
    def loss() -> float:
        return result(*FORMULA, "--device", "cuda", XDG_CACHE_HOME=str(tmp_path), **DOUBLE)["loss"]

    def files() -> dict[Path, int]:
        return {file: file.stat().st_mtime_ns for file in (tmp_path / "lossland/kernels").iterdir()}

    first, made = loss(), files()
    damaged = min(made)
    damaged.write_bytes(damaged.read_bytes()[:-100])
    made[damaged] = files()[damaged]
    assert loss() == first
    assert [file for file, changed in files().items() if changed != made[file]] == [damaged]
    damaged.parent.chmod(0o777)
    assert loss() == first and damaged.parent.stat().st_mode & 0o777 == 0o700


@needs_cuda_headers
@needs_mpi
def test_ranks_divide_the_memory_only_of_a_gpu_that_they_share(tmp_path: Path) -> None:
    def memory_of_a_rank(second_gpu: int) -> str:
        words = [PROGRAM, "spectrum", "mlp:2-160-160-2", "--data", "spirals", "--top", 200]
        words += ["--device", "cuda", "-o", tmp_path / "a.h5"]
        other = ["-n", 1, "env", f"CUDA_DOUBLE_FIRST={second_gpu}", *words]
        done = call(*MPIRUN, "-n", 1, *words, ":", *other, CUDA_DOUBLE_MEMORY=str(16 << 20), **DOUBLE)
        return done.stderr.split("which has ")[1].split(" for it")[0]

    assert (memory_of_a_rank(0), memory_of_a_rank(1)) == ("7.0 MiB", "14.0 MiB")


@needs_cuda_headers
@needs_mpi
def test_ranks_share_out_the_devices(tmp_path: Path) -> None:
    words = ["slice", "--function", "x1^2 + x2", "--x=-1:1:3", "--json", "--device", "cuda"]
    done = call(
        *MPIRUN,
        "-n",
        3,
        PROGRAM,
        *words,
        "-o",
        tmp_path / "a.h5",
        CUDA_DOUBLE_DEVICES="2",
        CUDA_DOUBLE_LOG="1",
        **DOUBLE,
    )
    assert done.returncode == 0, done.stderr
    opened = [line for line in done.stderr.splitlines() if line.startswith("opened device")]
    assert sorted(opened) == ["opened device 0", "opened device 0", "opened device 1"]


@needs_cuda_headers
@pytest.mark.parametrize("architecture", ["80", "90", "130"])
def test_the_real_nvrtc_compiles_a_network(architecture: str) -> None:
    """The driver's stand-in runs none of these. A GPU that NVRTC does not know gets PTX."""
    words = [
        "--device",
        "cuda",
        "--models",
        "mlp:784-200-10",
        "--jobs",
        "slice",
        "--seconds",
        0,
        "--samples",
        64,
    ]
    done = call(BUILD / "lossland-bench", *words, LD_LIBRARY_PATH=str(DRIVER), CUDA_DOUBLE_ARCH=architecture)
    assert done.returncode == 0 and "launches" in done.stdout, done.stderr
