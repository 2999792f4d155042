"""Changes a few bytes of HDF5 files, and checks that lossland ends each run with a result or a message.

Usage: damaged_hdf5.py [COUNT]. Needs build/lossland. Files that fail are kept in out/damaged.
"""

import collections
import random
import resource
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
KEPT = ROOT / "out/damaged"
SECONDS = 10
MEMORY = 2 << 30


def subjects() -> list[tuple[bytes, str]]:
    """Files from lossland, h5py and Keras, each with the command that reads it as {}."""
    return [
        ((FIXTURES / "format1/model.h5").read_bytes(), "info {}"),
        ((FIXTURES / "format1/report.h5").read_bytes(), "plot {} -o {}.csv --force"),
        ((FIXTURES / "format1/data.h5").read_bytes(), "evaluate mlp:36-3 --data {}"),
        ((FIXTURES / "hdf5/types.h5").read_bytes(), "info mlp:2-2 --weights {}"),
        (zipfile.ZipFile(FIXTURES / "keras2.zip").read("squared_error.h5"), "info {}"),
    ]


def damaged(content: bytes, dice: random.Random) -> bytes:
    changed = bytearray(content)
    # Much of a file is padding, so changes go beside bytes that are in use.
    used = [place for place, byte in enumerate(content[:-4]) if byte]
    for place in dice.sample(used, dice.choice([1, 2, 8, 32])):
        changed[place + dice.randrange(4)] = dice.choice([0, 255, dice.randrange(256)])
    return bytes(changed)


def restrict() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


def outcome(command: str, file: Path) -> str:
    line = [str(ROOT / "build/lossland"), *(word.replace("{}", str(file)) for word in command.split())]
    done = subprocess.run(line, capture_output=True, text=True, errors="replace", preexec_fn=restrict)
    if done.returncode == 0:
        return "read"
    if done.returncode != 2 or "HDF5-DIAG" in done.stderr:
        return f"FAILED with status {done.returncode}"
    if file.name not in done.stderr:
        return "FAILED to name the file"
    return next((f"the library {word}" for word in ("crashed", "hung") if word in done.stderr), "refused")


def main() -> int:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1500
    files, tally = subjects(), collections.Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(count):
            content, command = files[seed % len(files)]
            file = Path(folder, "damaged.h5")
            file.write_bytes(damaged(content, random.Random(seed)))
            tally[result := outcome(command, file)] += 1
            if result.startswith("FAILED"):
                KEPT.mkdir(parents=True, exist_ok=True)
                (KEPT / f"{seed}.h5").write_bytes(file.read_bytes())
                print(result, command.format(*[KEPT / f"{seed}.h5"] * 2))
    print(dict(tally))
    return any(result.startswith("FAILED") for result in tally)


if __name__ == "__main__":
    sys.exit(main())
