"""Kills runs at random moments and fills their disk, and checks that no input or finished result is lost.

Usage: faults.py [PROGRAM [WORD]]. With WORD, only the jobs that contain it are run.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

PROGRAM = str(Path(sys.argv[1] if len(sys.argv) > 1 else "build/lossland").resolve())
KILLS, MOST_KILLS = 15, 300
FINISHED = (0, 3)
ANALYZE = "analyze run/0.h5 --data spirals"
JOBS = [
    "slice run/0.h5 --data spirals --x=-1:1:41 --y=-1:1:31 --test-data spirals",
    "slice run/0.h5 --data spirals --samples 200 --x 5 --y 5 --curvature --directions eigen",
    "sharpness --trajectory run --data spirals --steps 6 --draws 4",
    "train mlp:2-32-32-2 --data spirals --epochs 200 --normalization batch",
    "dimension mlp:2-32-32-2 --data spirals --dims 5,50 --seeds 12 --epochs 8 --patience 0",
    "classify mlp:2-3-2 --data spirals --activation tanh --samples 200 --survey 100 --refine-steps 40",
    f"{ANALYZE} --plan slice:x=21,y=21 --plan spectrum:samples=200 --plan eigen_slice:samples=300,x=15,y=15",
    f"{ANALYZE} --budget 3s",
    f"{ANALYZE} --to run/1.h5 --plan connect:steps=1500",
    "connect run/0.h5 --to run/1.h5 --data spirals --align --steps 2000",
    "llc run/0.h5 --data spirals --sampler sgld --nbeta 1,2 --localization 100 --chains 6 --draws 200",
    "align wide/0.h5 --to wide/1.h5 --data spirals --method activations",
    "merge wide/0.h5 --to wide/1.h5 --to wide/2.h5 --to wide/3.h5 --data spirals --repair",
]


def start(line: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [PROGRAM, *line.split()], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def finish(line: str, statuses: tuple[int, ...] = FINISHED) -> str:
    process = start(line)
    messages = process.communicate()[1]
    assert process.returncode in statuses, f"{line}: {process.returncode}: {messages}"
    return messages


def datasets(report: str) -> dict[str, bytes]:
    found: dict[str, bytes] = {}

    def visit(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None and item.dtype.kind != "O":
            found[name] = np.asarray(item[()]).tobytes()

    with h5py.File(report) as file:
        file.visititems(visit)
    assert found
    return found


def is_finished(report: str) -> bool:
    if not os.path.exists(report):
        return False
    with h5py.File(report) as file:
        return bool(file.attrs["finished"])


def require_uninterrupted_result(job: str, report: str) -> None:
    if "--budget" in job:
        # The sizes depend on the clock, so the run to compare with takes them from this one.
        with h5py.File(report) as file:
            plan = " ".join(f"--plan {step}" for step in file["analyze/plan"].asstr())
        finish(f"{ANALYZE} {plan} -o whole.h5 --force")
    assert datasets(report) == datasets("whole.h5"), job


def seconds_of(line: str) -> float:
    began = time.monotonic()
    finish(line)
    return time.monotonic() - began


def kill_often(job: str) -> int:
    whole = seconds_of(f"{job} -o whole.h5 --force")
    # On a fast machine, a quarter of a short job would be over before it has loaded its model.
    longest = seconds_of("evaluate run/0.h5 --data spirals") + whole / 4
    kills = continued = rounds = 0
    Path("killed.h5").unlink(missing_ok=True)
    # From the second round on, a finished result lies at the output's path, and must outlast each kill.
    while kills < KILLS or rounds < 2 or (not continued and kills < MOST_KILLS):
        rounds += 1
        while True:
            had_result = is_finished("killed.h5")
            process = start(f"{job} -o killed.h5 --force --threads {random.choice([1, 2, 3])}")
            # A job of one unit has something to keep only near its end.
            is_late = not continued and KILLS <= kills < MOST_KILLS
            if is_late or kills < KILLS or (rounds == 2 and kills < KILLS + 3):
                time.sleep(random.uniform(0, whole if is_late else longest))
                process.send_signal(random.choice([signal.SIGKILL] * 4 + [signal.SIGTERM]))
            continued += "Continuing" in process.communicate()[1]
            if process.returncode in FINISHED:
                break
            assert process.returncode in (-signal.SIGKILL, -signal.SIGTERM, 130), job
            assert is_finished("killed.h5") or not had_result, job
            kills += 1
        require_uninterrupted_result(job, "killed.h5")
    assert continued > 0, f"{job}: nothing was kept from the killed runs"
    assert not [name for name in os.listdir() if "killed.h5" in name and name != "killed.h5"], os.listdir()
    return kills


def fill_disk(job: str) -> int:
    """Gives the job ever more room, beside a finished result that it is to replace."""
    finish("evaluate run/0.h5 --data spirals -o disk/report.h5 --force")
    before, failures, room = Path("disk/report.h5").read_bytes(), 0, 0
    while True:
        Path("disk/ballast").write_bytes(b"")
        Path("disk/ballast").write_bytes(bytes(max(0, shutil.disk_usage("disk").free - room)))
        process = start(f"{job} -o disk/report.h5 --force")
        messages = process.communicate()[1]
        if process.returncode in FINISHED:
            break
        assert process.returncode == 2 and "No space left" in messages.splitlines()[-1], messages
        assert "HDF5" not in messages, messages
        # `analyze` writes its page after its report.
        assert Path("disk/report.h5").read_bytes() == before or is_finished("disk/report.h5"), job
        failures, room = failures + 1, 4096 + 8 * room
    require_uninterrupted_result(job, "disk/report.h5")
    for file in Path("disk").iterdir():
        file.unlink()
    assert failures > 0
    return failures


def main() -> None:
    if "LOSSLAND_OWN_MOUNTS" not in os.environ:
        # The small disk is a mount that only this process and its children see.
        os.environ["LOSSLAND_OWN_MOUNTS"] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", sys.executable, *sys.argv])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in ("run", "wide", "disk"):
            os.mkdir(name)
        for seed in range(16):
            finish(f"convert mlp:2-48-48-2 --data spirals --seed {seed} -o run/{seed}.h5")
        for seed in range(4):
            finish(f"convert mlp:2-300-300-2 --data spirals --seed {seed} -o wide/{seed}.h5")
        inputs = {file: file.read_bytes() for file in Path().glob("*/*.h5")}
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", "disk"], check=True)
        counts = np.zeros(2, int)
        try:
            for job in (job for job in JOBS if "".join(sys.argv[2:]) in job):
                counts += (own := (kill_often(job), fill_disk(job)))
                print(f"{job}: {own[0]} kills, {own[1]} full disks", flush=True)
        finally:
            subprocess.run(["umount", "disk"], check=True)
        assert inputs == {file: file.read_bytes() for file in Path().glob("*/*.h5")}
    print(
        f"After {counts[0]} kills and {counts[1]} full disks, every result is that of an uninterrupted run."
    )


if __name__ == "__main__":
    main()
