"""Comparing runs, finishing figures, and what a model remembers of its table. These need no Matplotlib."""

import csv
import io
import pickle
import subprocess
from pathlib import Path

import h5py
import lossland
import numpy as np
import pytest

PROGRAM = Path(__file__).parents[2] / "build" / "lossland"
MODEL = "mlp:2-6-2"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words, status=0):
    done = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def rows_of(file):
    return list(csv.DictReader(io.StringIO(Path(file).read_text())))


def diagonal(eigenvalues, point=None):
    point = np.zeros(len(eigenvalues)) if point is None else point
    return lossland.from_functions(
        lambda w: w @ (eigenvalues * w) / 2, lambda w: eigenvalues * w, lambda w, v: eigenvalues * v, point
    )


def network(seed=0, **options):
    return lossland.load(MODEL, "spirals", samples=64, seed=seed, activation="tanh", **options)


def test_curves_share_a_panel_and_surfaces_stand_side_by_side():
    results = {"A": network(0).slice(x=5), "=B": network(1).slice(x=5)}
    lossland.compare(results).save("lines.csv", "slice")
    rows = rows_of("lines.csv")
    assert {row["panel"] for row in rows} == {""}
    for label, shown in (("A", "A"), ("=B", "'=B")):
        assert [float(row["y"]) for row in rows if row["series"] == shown] == list(results[label].loss[0])

    for seed in (0, 1):
        network(seed).slice(x=3, y=3).save(f"{seed}.h5")
    run("plot", "0.h5", "1.h5", "--label", "SGD", "--label", "Adam", "--figure", "slice", "-o", "planes.csv")
    assert {row["panel"] for row in rows_of("planes.csv")} == {"SGD", "Adam"}
    assert "--label of its own" in run("plot", "0.h5", "1.h5", "--label", "SGD", "-o", "x.csv", status=2)


def test_the_table_of_models_has_every_digit():
    spectrum, value = network(0).spectrum(top=1, bottom=0), network(1).evaluate()
    for _ in ("new", "replacing"):
        lossland.compare({"a": spectrum, "b": value}).save("models.csv")
    a, b = rows_of("models.csv")
    assert (a["model"], float(a["largest eigenvalue"]), b["largest eigenvalue"]) == ("a", spectrum.top[0], "")
    assert float(b["loss"]) == value.loss
    spectrum.save("a.h5"), value.save("b.h5")
    run("plot", "a.h5", "b.h5", "--label", "a", "--label", "b", "--table", "-o", "same.csv")
    assert rows_of("same.csv") == [a, b]
    Path("data.csv").write_text("model,label\n1,0\n")
    with pytest.raises(lossland.InputError, match="not a report or a figure"):
        value.save("data.csv")


def test_runs_share_a_plane_as_separate_paths():
    for name, rate in (("slow", 0.01), ("fast", 0.3)):
        network().train(epochs=3, lr=rate, checkpoints=name)
    both = network().slice(directions="pca", trajectory=["slow", "fast"], x=3, y=3).trajectory
    assert both.runs == ["slow", "fast"] and list(both.run) == [0] * 4 + [1] * 4
    assert list(both.step[:4]) == list(both.step[4:])
    files = {"S": sorted(Path("slow").iterdir()), "F": sorted(Path("fast").iterdir())}
    named = network().slice(directions="pca", trajectory=files, x=3, y=3)
    named.save("paths.csv", "slice")
    assert [float(row["x"]) for row in rows_of("paths.csv") if row["series"] == "F"] == list(both.x[4:])
    assert "runs" not in network().slice(trajectory=["slow", "fast"], runs=2, x=3).trajectory

    series = network().evaluate(trajectory=files)
    series.save("series.csv")
    losses = [
        float(row["y"]) for row in rows_of("series.csv") if (row["quantity"], row["series"]) == ("loss", "F")
    ]
    assert losses == list(series.loss[4:])

    named.save("runs.h5")
    run("plot", "runs.h5", "--size", "2", "--font-size", "6", "-o", "runs.gif")
    assert Path("runs.gif").read_bytes().count(b"\x21\xf9\x04") >= 4
    assert "GIF plays" in run("plot", "runs.h5", "--figure", "checkpoints", "-o", "none.gif", status=2)


def test_figures_name_models_and_never_their_folders(tmp_path):
    other = network(1).convert()
    other.save(tmp_path / "b.h5")
    land = network(name="start")
    assert land.slice(to=tmp_path / "b.h5", x=3).x_label == "from start (0) to b.h5 (1)"
    assert land.slice(to={"end": other.weights}, x=3).x_label == "from start (0) to end (1)"
    assert land.slice(to=other.weights, x=3).x_label == "from start (0) to second model (1)"


def test_a_picture_has_the_size_and_the_range_that_were_asked_for():
    run("slice", "--function", "x1^2 + x2^2", "--x", "9", "--y", "9", "-o", "bowl.h5")
    figure = ["plot", "bowl.h5", "--figure", "slice"]
    run(*figure, "--size", "3.3,2.5", "--font-size", "8", "-o", "bowl.png")
    assert list(np.frombuffer(Path("bowl.png").read_bytes()[16:24], ">u4")) == [990, 750]
    run(*figure, "--title", "A bowl", "--range", "0:0.5", "--cmap", "magma", "-o", "bowl.svg")
    assert all(text in Path("bowl.svg").read_text() for text in ("A bowl", "≥0.5"))
    run(*figure, "--x-range", "0:", "--y-range=-0.5:0", "-o", "part.csv")
    points = {(float(row["x"]), float(row["y"])): float(row["z"]) for row in rows_of("part.csv") if row["z"]}
    assert points == {(x / 4, y / 4): (x * x + y * y) / 16 for x in range(5) for y in (-2, -1, 0)}
    for bad in (
        ["--range", "2:1"],
        ["--cmap", "jet"],
        ["--size", "1,1", "--font-size", "30"],
        ["--panel", "2"],
    ):
        assert bad[0] in run(*figure, *bad, "-o", "bad.png", status=2)


@pytest.mark.parametrize("size", [400, 6000])
def test_the_log_density_gives_each_decade_its_share(size):
    # As in a physics-informed network, a few eigenvalues are huge and the rest spread over many decades.
    rng = np.random.default_rng(size)
    bulk = 10 ** rng.normal(-4, 0.8, size - 60) * rng.choice([-1, 1, 1], size - 60)
    eigenvalues = np.concatenate([np.logspace(4, -1.5, 60), bulk])
    log = diagonal(eigenvalues).spectrum(top=1, bottom=0, log_density=True, density_steps=300).density.log
    assert log.resolution < 2e-4
    assert log.unresolved_share == pytest.approx(np.mean(abs(eigenvalues) <= log.resolution), abs=0.06)
    for sign in (-1, 1):
        for low, high in ((2e-4, 1e-3), (1e-3, 1e-2), (1e-2, 1e5)):
            drawn = log.mean[(sign * log.grid > low) & (sign * log.grid <= high)].sum() / 40
            exact = np.mean((sign * eigenvalues > low) & (sign * eigenvalues <= high))
            assert drawn == pytest.approx(exact, rel=0.2, abs=0.002)


def test_the_eigenvector_plane_holds_the_minimum_along_the_top_eigenvector():
    # The fall along x2 ends so soon that the axes are shortened for it.
    land = lossland.from_formula("50*(x1 - 0.05)^2 - x2^2 + 5000*x2^4", at=[0, 0])
    plane = land.slice(directions="eigen", x=41, y=5)
    along = plane.loss[2]
    assert plane.x[along.argmin()] == pytest.approx(0.05, abs=plane.x[1] - plane.x[0])
    assert along[-1] > along[20]
    assert plane.loss[0, 20] + plane.loss[4, 20] < 2 * along[20]


def test_results_pickle_whole():
    trained, spectrum = network().train(epochs=1), network(threads=1).spectrum(top=2)
    copies = pickle.loads(pickle.dumps(lossland.compare({"t": trained, "s": spectrum}))).results
    assert copies["s"].to_json() == spectrum.to_json() and copies["s"].figures == spectrum.figures
    np.testing.assert_equal(copies["s"].top_vectors, spectrum.top_vectors)
    np.testing.assert_equal(copies["t"].weights, trained.weights)
    assert pickle.loads(pickle.dumps(spectrum.model)).loss == spectrum.model.loss


def test_directions_may_be_dicts_of_tensors():
    land, rng = network(precision="float64"), np.random.default_rng(0)
    u, v = rng.normal(size=(2, land.point.size))
    plane = land.slice(directions=[land.by_name(u), land.by_name(v)], x=3, y=3)
    assert plane.loss[0, 2] == pytest.approx(land.at(land.point + u - v).loss(), rel=1e-12)
    assert land.slice(directions=land.by_name(u), x=3).loss[0] == pytest.approx(plane.loss[1], rel=1e-12)
    with pytest.raises(lossland.InputError, match="no tensor fc2.bias"):
        land.slice(directions={name: part for name, part in land.by_name(u).items() if name != "fc2.bias"})


def test_a_model_remembers_how_its_table_was_read():
    Path("train.csv").write_text("id,town,size,label\na,York,1,0\nb,Bath,,1\nc,Hull,5,1\nd,York,6,0\n")
    Path("new.csv").write_text("size,town,label\n,York,1\n2,,0\n")
    run("train", "mlp:4-3-2", "--data", "train.csv", "--skip-column", "id", "--missing", "mean", "-o", "m.h5")
    with h5py.File("m.h5") as file:
        assert file.attrs["lossland_model_format"] == 2
    by_hand = np.array([[0, 0, 1, 4], [0.25, 0.25, 0.5, 2]]), np.array([1, 0])
    expected = lossland.load("m.h5", by_hand).loss()
    assert lossland.load("m.h5", "new.csv").loss() == expected
    assert lossland.load("mlp:4-3-2", "new.csv", weights="m.h5").loss() == expected
    assert "missing value" in run("evaluate", "m.h5", "--data", "new.csv", "--missing", "refuse", status=2)

    Path("other.csv").write_text("town,size,label\nYork,1,0\nBath,4,1\nAyr,5,1\nYork,6,0\n")
    run("train", "mlp:4-3-2", "--data", "other.csv", "-o", "other.h5")
    assert "other categories" in run("slice", "m.h5", "--to", "other.h5", "--data", "new.csv", status=2)
    Path("plain.csv").write_text("size,label\n1,0\n4,1\n")
    run("train", "mlp:1-2", "--data", "plain.csv", "-o", "plain.h5")
    with h5py.File("plain.h5") as file:
        assert file.attrs["lossland_model_format"] == 1
