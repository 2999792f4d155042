"""What the optimiser examples share. They need only Python, and run from the project's root."""

import argparse
import json
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class Experiment:
    """Runs lossland with its outputs in one folder. Repeating an experiment reuses what is finished."""

    def __init__(self, name: str, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--program", default="build/lossland")
        parser.add_argument("--out", type=Path, default=Path("out") / name)
        parser.add_argument("--seeds", type=int, default=3, help="runs of each setting")
        parser.add_argument("--force", action="store_true", help="replace the results of another build")
        arguments = parser.parse_args()
        self.program: str = arguments.program
        self.folder: Path = arguments.out
        self.seeds = range(arguments.seeds)
        self.common = ["--json", "--force"] if arguments.force else ["--json"]
        self.folder.mkdir(parents=True, exist_ok=True)

    def file(self, name: str) -> Path:
        return self.folder / f"{name}.h5"

    def run(self, name: str, *parts: str | Path, statuses: Sequence[int] = (0,)) -> Any:
        """Writes file(name) and returns the JSON. A string is split into words; a path is not."""
        words = [word for part in parts for word in (part.split() if isinstance(part, str) else [str(part)])]
        command = [self.program, *words, *self.common, "-o", str(self.file(name))]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode not in statuses:
            raise SystemExit(f"{' '.join(command)}\n{done.stdout}{done.stderr}exit status {done.returncode}")
        return json.loads(done.stdout)


def spread(draws: Sequence[float], form: str = ".3g") -> str:
    """The mean and its standard error."""
    mean = f"{statistics.fmean(draws):{form}}"
    if len(draws) < 2:
        return mean
    error = statistics.stdev(draws) / len(draws) ** 0.5
    return f"{mean} ± {error:{form if form.endswith(('%', 'f')) else '.2g'}}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print("|" + "---|" * len(cells))
