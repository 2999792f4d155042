"""What only whole processes show: signals, a full disk, MPI, and h5py's view of the files."""

import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = str(ROOT / "build/lossland")
MODEL = str(ROOT / "tests/fixtures/format1/model.h5")
DATA = ["--data", str(ROOT / "tests/fixtures/format1/data.h5")]
KILLS = int(os.environ.get("LOSSLAND_KILLS", "10"))

SLICE = ["slice", MODEL, *DATA, "--x=-1:1:9", "--y=-1:1:7"]
LONG_SLICE = ["slice", "mlp:2-64-64-2", "--data", "spirals", "--x=-1:1:51", "--y=-1:1:41"]
DIMENSION = ["dimension", "mlp:36-8-3", *DATA, *"--dims 2,8 --seeds 3 --epochs 3 --patience 0".split()]
SMALL_MLP = ["mlp:2-32-32-2", "--data", "spirals"]
LLC = "llc mlp:2-4-2 --data spirals --batch-size 32 --localization 1000 --nbeta 1,3 --draws 256".split()
LONG_RUNS = {
    "llc": [*LLC, "--per-layer"],
    "slice": LONG_SLICE,
    "train": ["train", *SMALL_MLP, "--epochs", "200"],
    "dimension": ["dimension", *SMALL_MLP, *"--dims 5,50 --seeds 12 --epochs 8 --patience 0".split()],
    "connect": [
        "connect",
        "--function",
        "(x1^2 + x2^2 - 1)^2 + x2/9",
        "--at=-1,0",
        "--to",
        "1,0",
        "--saddle",
        "--points",
        "20001",
    ],
}

needs_mpi = pytest.mark.skipif(
    not (shutil.which("mpirun") and (ROOT / "build/liblossland_mpi.so").exists()), reason="built without MPI"
)


def command(arguments: list[str], ranks: int = 0) -> list[str]:
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--quiet", "-n", str(ranks)]
    return [*(mpirun if ranks else []), PROGRAM, *arguments, "--json"]


def run(arguments: list[str], ranks: int = 0, **options) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command(arguments, ranks), capture_output=True, text=True, timeout=300, **options)


def result(arguments: list[str], ranks: int = 0) -> dict:
    done = run(arguments, ranks)
    assert done.returncode in (0, 3), done.stderr
    return json.loads(done.stdout)


def start(arguments: list[str], ranks: int = 0) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command(arguments, ranks), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def test_each_simd_limit_gives_the_same_loss() -> None:
    def with_limit(name: str) -> subprocess.CompletedProcess[str]:
        return run(["evaluate", MODEL, *DATA], env=os.environ | {"LOSSLAND_SIMD": name})

    losses = [json.loads(with_limit(name).stdout)["loss"] for name in ("", "avx512", "avx2", "scalar")]
    assert losses == pytest.approx([losses[0]] * 4, rel=1e-5)
    refused = with_limit("sse")
    assert refused.returncode == 2 and "avx512, avx2 or scalar" in refused.stderr


def journal_size() -> int:
    try:
        return os.path.getsize("r.h5.journal")
    except FileNotFoundError:
        return 0


def wait_until(process: subprocess.Popen[bytes], condition: Callable[[], bool]) -> None:
    while process.poll() is None and not condition():
        time.sleep(0.001)


def datasets(path: str) -> dict[str, bytes]:
    found: dict[str, bytes] = {}

    def add(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None and item.dtype.kind != "O":
            found[name] = item[()].tobytes()

    with h5py.File(path) as file:
        file.visititems(add)
    return found


@pytest.fixture(autouse=True)
def in_scratch(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", LONG_RUNS)
def test_a_run_killed_many_times_ends_as_if_it_never_was(name: str) -> None:
    result([*LONG_RUNS[name], "-o", "whole.h5"])
    moments = random.Random(0)
    kills = 0
    while kills < KILLS:
        Path("r.h5").unlink(missing_ok=True)
        status = None
        while status not in (0, 3):
            size = max(journal_size(), 100)
            process = start([*LONG_RUNS[name], "-o", "r.h5"])
            if kills < KILLS:
                wait_until(process, lambda size=size: journal_size() > size)
                time.sleep(moments.uniform(0, 0.02))
                process.kill()
            status = process.wait()
            assert status in (0, 3, -signal.SIGKILL)
            kills += status < 0
        assert datasets("r.h5") == datasets("whole.h5")
        assert sorted(os.listdir()) == ["r.h5", "whole.h5"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_an_unfinished_report(number: int) -> None:
    endless = [*LONG_SLICE, "--x=-1:1:1001", "--y=-1:1:501", "-o", "r.h5"]
    process = start(endless)
    try:
        wait_until(process, lambda: journal_size() > 20_000)
        surface = ["plot", str(ROOT / "tests/fixtures/format1/report.h5"), "--layout", "loss-landscape"]
        for other in (endless, [*surface, "-o", "r.h5"], [*DIMENSION, "--save-model", "r.h5"]):
            assert "another run is writing r.h5" in run([*other, "--force"]).stderr
    finally:
        process.send_signal(number)
    assert process.wait() == 130
    with h5py.File("r.h5") as file:
        assert not file.attrs["finished"]
        assert np.isfinite(file["slice/loss"]).any()


@pytest.mark.parametrize("room", [10, 1000, 9000, 14000])
def test_a_full_disk_loses_nothing(room: int) -> None:
    result(["evaluate", MODEL, *DATA, "-o", "r.h5"])
    before = Path("r.h5").read_bytes()
    forced = [*SLICE, "-o", "r.h5", "--force"]
    done = run(forced, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("lossland: cannot write ")
    assert "File too large" in done.stderr and "HDF5" not in done.stderr
    assert Path("r.h5").read_bytes() == before
    assert result(forced) == result([*SLICE, "-o", "whole.h5"])
    assert sorted(os.listdir()) == ["r.h5", "whole.h5"]


def test_a_report_is_plotted_while_it_is_computed() -> None:
    process = start([*LONG_SLICE, "--x=-1:1:1001", "--y=-1:1:501", "-o", "r.h5"])
    try:
        wait_until(process, lambda: os.path.exists("r.h5"))
        assert run(["plot", "r.h5", "--figure", "slice", "-o", "r.csv"]).returncode == 0
        assert process.poll() is None and len(Path("r.csv").read_text().splitlines()) > 4
    finally:
        process.kill()
        process.wait()


def test_force_destroys_no_input() -> None:
    os.mkdir("steps")
    shutil.copy(MODEL, "steps/step-000002.h5")
    Path("settings").write_text("seed = 1")
    resumed = ["train", "steps/step-000002.h5", *DATA, "--checkpoints", "steps"]
    for arguments in (resumed, [*SLICE, "--config", "settings", "-o", "settings"]):
        assert "is an input of this command" in run([*arguments, "--force"]).stderr
    assert Path("steps/step-000002.h5").read_bytes() == Path(MODEL).read_bytes()
    assert Path("settings").read_text() == "seed = 1"


def test_running_out_of_memory_gets_a_message() -> None:
    large = ["info", "mlp:20000-20000-2"]
    done = run(large, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)))
    assert done.returncode == 2 and "memory" in done.stderr


def test_outputs_are_named_after_model_command_and_settings() -> None:
    for arguments in (SLICE, [*SLICE, "--threads", "1"], [*SLICE, "--seed", "1"], ["evaluate", MODEL, *DATA]):
        result(arguments)
    assert [name[:12] for name in os.listdir()] == ["model-slice-"] * 2


def test_h5py_replaces_weights() -> None:
    shutil.copy(MODEL, "m.h5")
    with h5py.File("m.h5", "r+") as file:
        file["tensors/5.weight"][...] = 0
        del file["tensors/5.bias"]
        file["tensors/5.bias"] = np.zeros(3, np.float16)
    assert result(["evaluate", "m.h5", *DATA])["loss"] == pytest.approx(np.log(3))
    with h5py.File("m.h5", "r+") as file:
        file["tensors/5.Bias"] = np.zeros(3)
    assert "/tensors/5.Bias is not a tensor of the model" in run(["info", "m.h5"]).stderr
    with h5py.File("m.h5", "r+") as file:
        file.attrs["lossland_model_format"] = 3
    assert "Update lossland" in run(["info", "m.h5"]).stderr


@needs_mpi
@pytest.mark.parametrize("arguments", [SLICE, DIMENSION, LLC], ids=["slice", "dimension", "llc"])
def test_ranks_that_share_units_give_the_same_bits(arguments: list[str]) -> None:
    alone = result([*arguments, "-o", "alone.h5"])
    for ranks in (1, 2, 3):
        assert result([*arguments, "-o", f"{ranks}.h5"], ranks) == alone
        assert datasets(f"{ranks}.h5") == datasets("alone.h5")


@needs_mpi
@pytest.mark.parametrize(
    "options",
    [
        "--trace",
        "--samples 5 --only 5.* --weight-decay 0.1",
        "--matrix empirical-fisher",
        "--batch-norm batch",
    ],
)
def test_ranks_that_share_samples_agree(options: str) -> None:
    arguments = ["spectrum", MODEL, *DATA, *"--top 3 --bottom 0 --precision float64 --force".split()]
    alone = result([*arguments, *options.split()])
    for ranks in (2, 3):
        shared = result([*arguments, *options.split()], ranks)
        assert shared["top"] == pytest.approx(alone["top"], rel=1e-9)
        assert shared.get("trace", 0) == pytest.approx(alone.get("trace", 0), rel=1e-9)


@needs_mpi
def test_a_log_of_several_ranks_holds_no_picture() -> None:
    without_json = command(SLICE, 2)[:-1]
    printed = subprocess.run(without_json, capture_output=True, text=True, timeout=300, check=True).stdout
    assert printed.count("Report: ") == 1 and printed.isascii() and "\x1b" not in printed


@needs_mpi
def test_ranks_pool_the_loss_and_its_error() -> None:
    arguments = ["evaluate", MODEL, *DATA, "--samples", "50", "--precision", "float64"]
    alone, shared = result(arguments), result(arguments, 3)
    for key in ("samples", "loss", "accuracy", "standard_error", "gradient_norm"):
        assert shared[key] == pytest.approx(alone[key], rel=1e-12)


@needs_mpi
def test_an_error_on_one_rank_ends_the_job_with_one_message() -> None:
    with h5py.File("d.h5", "w") as file:
        file["inputs"], file["targets"] = np.zeros((4, 6, 6)), [0, 7, 1, 2]
    done = run(["spectrum", MODEL, "--data", "d.h5"], 2)
    assert done.returncode == 2
    assert done.stderr.count("lossland: ") == 1 and "rank 1" in done.stderr


@needs_mpi
@pytest.mark.parametrize(
    ("name", "victim", "later_ranks"), [("slice", -1, 2), ("slice", 0, 0), ("dimension", 1, 2)]
)
def test_a_job_whose_rank_was_killed_continues_on_other_ranks(
    name: str, victim: int, later_ranks: int
) -> None:
    arguments = [*LONG_RUNS[name], "-o", "r.h5"]
    job = start(arguments, 3)
    wait_until(job, lambda: journal_size() > 2000)
    ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
    os.kill(int(ranks[victim]), signal.SIGKILL)
    assert job.wait(timeout=60) != 0
    resumed = run(arguments, later_ranks)
    assert "Continuing" in resumed.stderr
    assert json.loads(resumed.stdout) == result([*LONG_RUNS[name], "-o", "whole.h5"])


@needs_mpi
def test_ranks_get_small_units_and_a_lone_process_continues_them() -> None:
    arguments = "slice mlp:2-512-512-2 --data spirals --x 101 --y 101 -o r.h5".split()

    def units_of_first_round(ranks: int) -> list[bytes]:
        size, job = journal_size(), start(arguments, ranks)
        wait_until(job, lambda: journal_size() > size + 3000)
        job.terminate()
        job.wait(timeout=60)
        return re.findall(rb"\d+ of \d+: slice, points 1 to 9 ", Path("r.h5.journal").read_bytes())

    shared = units_of_first_round(2)
    assert len(shared) > 1 and units_of_first_round(0) == shared
