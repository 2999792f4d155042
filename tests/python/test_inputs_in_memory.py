"""Checkpoints and directions that come from Python, and what save() may replace."""

import os
import shutil
import tempfile
from pathlib import Path

import lossland
import numpy as np
import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
STEPS = [500, 1000, 1500]


@pytest.fixture(scope="module")
def land():
    return lossland.load("mlp:2-4-2", "spirals", samples=32)


@pytest.fixture(scope="module")
def run(land):
    """The weights after one, two and three epochs."""
    return [land.train(epochs=epochs, lr=0.1, progress=False).weights for epochs in (1, 2, 3)]


def test_weights_and_directions_in_memory_need_no_file(land, run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    losses = [land.at(weights).loss() for weights in run]
    plane = land.slice(to=run[:2], trajectory=run, x=3, y=3, progress=False)
    assert plane.models.names == ["mlp:2-4-2", "second model", "third model"]
    assert list(plane.trajectory.loss) == pytest.approx(losses)
    assert list(plane.trajectory.step) == [0, 1, 2]
    assert list(land.evaluate(trajectory=run, progress=False).loss) == pytest.approx(losses)

    first = land.slice(x=3, y=3, progress=False)
    opened = lossland.open_report(first.save(tmp_path / "first.h5"))
    for result in (first, opened):
        again = land.slice(x=3, y=3, directions=result, progress=False)
        assert np.array_equal(again.loss, first.loss)
    with pytest.raises(lossland.InputError, match="the given evaluate has no directions"):
        land.slice(directions=land.evaluate(progress=False))
    with pytest.raises(lossland.InputError, match="given checkpoint 1"):
        land.evaluate(trajectory=[run[0], {"other": np.zeros(2)}], progress=False)


def test_an_architecture_takes_the_last_checkpoint_of_each_call(land, run):
    for path in (run[:2], run):
        line = land.slice(trajectory=path, x=3, progress=False)
        assert line.centre_loss == pytest.approx(land.at(path[-1]).loss())


@pytest.mark.parametrize("given", ["files", "folders", "parent"])
def test_checkpoints_in_numbered_folders_keep_their_order_and_steps(land, run, tmp_path, given):
    for step, weights in zip(STEPS, run, strict=True):
        (tmp_path / f"checkpoint-{step}").mkdir()
        np.savez(tmp_path / f"checkpoint-{step}/model.npz", **weights)
    path = {"files": sorted(tmp_path.glob("*/*")), "folders": sorted(tmp_path.iterdir()), "parent": tmp_path}
    series = land.evaluate(trajectory=path[given], progress=False)
    assert list(series.step) == STEPS
    assert list(series.loss) == pytest.approx([land.at(weights).loss() for weights in run])


def test_save_replaces_reports_and_figures(land, tmp_path):
    first, second = (land.slice(x=count, progress=False) for count in (3, 5))
    for name in ("report.h5", "page.html"):
        before = first.save(tmp_path / name).read_bytes()
        assert second.save(tmp_path / name).read_bytes() != before
    (tmp_path / "empty.h5").touch()
    assert lossland.open_report(first.save(tmp_path / "empty.h5")).command == "slice"


@pytest.mark.parametrize("suffix", [".h5", ".html"])
@pytest.mark.parametrize("way", [shutil.copy, os.symlink, os.link])
@pytest.mark.parametrize("kind", ["model", "trained", "data", "table", "arrays"])
def test_save_never_replaces_a_model_or_data(land, tmp_path, kind, way, suffix):
    precious = tmp_path / "precious"
    if kind == "trained":
        land.train(epochs=1, progress=False).save(tmp_path / "m.h5").rename(precious)
    elif kind == "table":
        precious.write_text("x,y\n1,2\n")
    elif kind == "arrays":
        with precious.open("wb") as file:
            np.savez(file, inputs=np.zeros(3))
    else:
        shutil.copy(FIXTURES / f"{kind}.h5", precious)
    content = precious.read_bytes()
    way(precious, target := tmp_path / f"target{suffix}")
    with pytest.raises(lossland.InputError, match="may hold a model or data"):
        land.evaluate(progress=False).save(target)
    assert target.read_bytes() == content == precious.read_bytes()
