"""The jobs around an analysis: starting, reading a table, matching weights, and writing a model or a page."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from race_lossland import Lossland, Run
from race_matching import NETWORKS, matching_run, matching_ways
from race_timing import Way

TABLES = {"pixels": (30_000, 784), "decimals": (500_000, 32)}


def write_inputs(folder: Path) -> None:
    """Two tables, and for each a model that averages a row, so that its loss depends on every cell."""
    import pyarrow.csv
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for name, (rows, columns) in TABLES.items():
        if name == "pixels":
            cells: Any = random.integers(256, size=(columns, rows)) * (random.random((columns, rows)) < 0.4)
        else:
            cells = random.standard_normal((columns, rows), np.float32)
        table = {f"c{i}": column for i, column in enumerate(cells)} | {"y": random.random(rows).round(2)}
        pyarrow.csv.write_csv(pyarrow.table(table), folder / f"{name}.csv")
        model = torch.nn.Linear(columns, 1, bias=False)
        torch.nn.init.constant_(model.weight, 1 / columns)
        torch.onnx.export(model, (torch.zeros(1, columns),), folder / f"{name}.onnx", dynamo=False)
    wide = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(6)))
    torch.onnx.export(wide, (torch.zeros(1, 2048),), folder / "wide.onnx", dynamo=False)


def once(work: Callable[[], Any], figure: Callable[[Any], float]) -> list[Way]:
    return [Way("", [1], lambda _size, _count: work, figure)]


def table_ways(name: str) -> Callable[[str, Path], list[Way]]:
    def ways(peer: str, folder: Path) -> list[Way]:
        import pandas
        import pyarrow.csv

        def loss(table: Any) -> float:
            cells = np.asarray(table.to_pandas() if peer == "pyarrow" else table, np.float64)
            return float(np.mean((cells[:, :-1].mean(1) - cells[:, -1]) ** 2))

        file = folder / f"{name}.csv"
        if peer == "numpy":
            return once(lambda: np.loadtxt(file, delimiter=",", skiprows=1), loss)
        return once(lambda: (pandas if peer == "pandas" else pyarrow.csv).read_csv(file), loss)

    return ways


def convert_ways(_peer: str, folder: Path) -> list[Way]:
    import onnx

    def work() -> int:
        with open(folder / "peer.h5", "wb") as stream:
            with h5py.File(stream.name, "w") as file:
                for tensor in onnx.load(folder / "wide.onnx").graph.initializer:
                    file[tensor.name] = onnx.numpy_helper.to_array(tensor)
                count = sum(array.size for array in file.values())
            os.fsync(stream.fileno())
        return count

    return once(work, float)


def page_ways(_peer: str, folder: Path) -> list[Way]:
    from plotly import graph_objects, subplots

    def work() -> float:
        with h5py.File(folder / "surface.h5") as file:
            grid = {
                axis: file[f"slice/{key}"][()] for axis, key in zip("xyz", ("x", "y", "loss"), strict=True)
            }
        figure = subplots.make_subplots(1, 2, specs=[[{}, {"type": "scene"}]])
        figure.add_traces([graph_objects.Contour(**grid), graph_objects.Surface(**grid)], [1, 1], [1, 2])
        figure.write_html(folder / "peer.html")
        return 0

    return once(work, float)


def read_table(name: str) -> Callable[[Lossland, Path], Run]:
    def run(ours: Lossland, folder: Path) -> Run:
        done = ours.run(folder, "evaluate", f"{name}.onnx", data=f"{name}.csv", target="y")
        done.figure = done.result["loss"]
        return done

    return run


def convert(ours: Lossland, folder: Path) -> Run:
    done = ours.run(folder, "convert", "wide.onnx")
    done.figure = done.result["parameters"]
    return done


def surface(ours: Lossland, folder: Path, side: int) -> Run:
    axis = f"-5:5:{side}"
    return ours.run(folder, "slice", function="himmelblau", at=0, x=axis, y=axis, out="surface.h5")


def page(ours: Lossland, folder: Path) -> Run:
    surface(ours, folder, 201)
    return ours.run(folder, "plot", "surface.h5", out="page.html")


@dataclass
class Chore:
    title: str
    run: Callable[[Lossland, Path], Run]
    peers: list[str] = field(default_factory=list)
    ways: Callable[[str, Path], list[Way]] = lambda _peer, _folder: []


CHORES = {
    "start": Chore("evaluate a formula", lambda ours, at: ours.run(at, "evaluate", function="x1^2", at=1)),
    "report": Chore("a formula on 51x51 points, with its report", lambda ours, at: surface(ours, at, 51)),
    "page": Chore("the page of a 201x201 slice", page, ["plotly"], page_ways),
    "convert": Chore("100 MB of ONNX to HDF5", convert, ["onnx and h5py"], convert_ways),
} | {
    name: Chore(
        f"CSV of {rows:,} x {columns} {name}",
        read_table(name),
        ["pandas", "pyarrow", "numpy"],
        table_ways(name),
    )
    for name, (rows, columns) in TABLES.items()
}
CHORES |= {
    f"match-{name}": Chore("weight matching", matching_run(name), ["NumPy and SciPy"], matching_ways(name))
    for name in NETWORKS
}
