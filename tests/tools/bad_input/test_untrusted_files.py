"""Damage that the HDF5 library does not survive, and files that point at other files."""

import struct
import zipfile
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pytest
from crafted import (
    MODEL,
    Arguments,
    as_weights,
    external,
    hdf5,
    keras,
    keras_input,
    layer,
    node,
    npy_header,
    onnx,
    refusal,
    run,
    saved,
)


def with_string_heap_damaged(offset: int, value: bytes, in_heap: bool = False) -> Arguments:
    """A stored string is its length, the address of a heap and its place there."""
    content = bytearray(MODEL.read_bytes())
    with h5py.File(MODEL) as file:
        place = offset + (content.index(b"GCOL") if in_heap else file["graph/ops"].id.get_offset())
    content[place : place + len(value)] = value
    return ["info", saved("f.h5", content)]


def with_tree_in_a_circle() -> Arguments:
    content = bytearray(Path(hdf5(lambda file: file.create_group("a"))).read_bytes())
    tree = content.index(b"TREE")
    # The node is no longer a leaf, and is its own first child.
    content[tree + 5] = 1
    content[tree + 32 : tree + 40] = struct.pack("<Q", tree)
    return as_weights(saved("f.h5", content))


# Newer versions of the library notice some of these themselves.
DAMAGE: dict[str, Callable[[], Arguments]] = {
    "crash": lambda: with_string_heap_damaged(12, b"\xff\xff\xff\x7f"),
    "allocation": lambda: with_string_heap_damaged(0, b"\xff\xff\xff\xff"),
    "endless loop": lambda: with_string_heap_damaged(16, bytes(16), in_heap=True),
    "endless recursion": with_tree_in_a_circle,
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_that_the_hdf5_library_does_not_survive_gets_a_message(name: str) -> None:
    assert "f.h5 is damaged" in refusal(DAMAGE[name]())


@pytest.mark.parametrize("name", ["crash", "endless recursion"])
def test_python_survives_such_damage(name: str) -> None:
    import lossland

    arguments = DAMAGE[name]()
    with pytest.raises(lossland.InputError, match="f.h5 is damaged"):
        lossland.load(arguments[1], weights=arguments[3] if len(arguments) > 2 else None).info()
    with pytest.raises(lossland.InputError, match="f.h5 is damaged"):
        lossland.open_report("f.h5")


@pytest.fixture
def secrets() -> None:
    """The same two numbers beside the models, outside their folder, and hidden within it."""
    for folder in (".", "models", "models/.ssh"):
        Path(folder).mkdir(exist_ok=True)
        saved(f"{folder}/w.raw", np.ones(2, "f4").tobytes())
        hdf5(lambda file: file.create_dataset("w", data=np.ones(2, "f4")), f"{folder}/w.h5part")
    for name in ("w.raw", "w.h5part"):
        Path(f"models/w-link-{name}").symlink_to(f"../{name}")
    Path("models/up").symlink_to("..")


def pointing_at(kind: str, name: str) -> Arguments:
    """A model in models/ whose one tensor lies in the file `name`, where {} stands for w.raw or w.h5part."""
    model = onnx(
        external("w.raw" if kind != "onnx" else name.format("w.raw")) + node("Mul", "x w"),
        name="models/w.onnx",
    )
    if kind == "onnx":
        return model

    def store(file: h5py.File) -> None:
        file.create_dataset("w", (2,), "f4", external=[(name.format("w.raw"), 0, 8)])

    def link(file: h5py.File, target: str = name.format("w.h5part")) -> None:
        file["w"] = h5py.ExternalLink(target, "w")

    def virtual(file: h5py.File, target: str = name.format("w.h5part")) -> None:
        layout = h5py.VirtualLayout((2,), "f4")
        layout[:] = h5py.VirtualSource(target, "w", (2,))
        file.create_virtual_dataset("w", layout)

    first, _, second = kind.partition(" to ")
    writers: dict[str, Callable] = {"storage": store, "link": link, "virtual": virtual}
    if not second:
        return [*model, "--weights", hdf5(writers[first], "models/w.h5")]
    hdf5(writers[second], "models/w-next.h5")
    return [*model, "--weights", hdf5(lambda file: writers[first](file, "w-next.h5"), "models/w.h5")]


ROUTES = [
    "onnx",
    "storage",
    "link",
    "virtual",
    "link to link",
    "link to storage",
    "link to virtual",
    "virtual to link",
]


@pytest.mark.usefixtures("secrets")
@pytest.mark.parametrize("kind", ROUTES)
def test_a_model_reads_only_what_is_in_its_folder(kind: str) -> None:
    for name in ("../{}", f"{Path.cwd()}/{{}}", "w-link-{}", "up/{}", ".ssh/{}", "up/models/../{}"):
        assert "hidden or" in refusal(pointing_at(kind, name)), name
    # The library would fall back on the working directory, which has these names too.
    saved("w.raw", bytes(8))
    hdf5(lambda file: file.create_dataset("w", data=np.zeros(2, "f4")), "w.h5part")
    assert run(["convert", *pointing_at(kind, "{}")[1:], "-o", "out.h5"]).returncode == 0
    with h5py.File("out.h5") as file:
        assert list(file["tensors/w"]) == [1, 1]


@pytest.mark.usefixtures("secrets")
def test_a_virtual_dataset_cannot_read_the_working_directory() -> None:
    assert "not supported" in refusal(pointing_at("virtual to storage", "{}"))


@pytest.mark.usefixtures("secrets")
def test_an_archive_reaches_no_file() -> None:
    weights = {f"layers/simple_rnn/cell/vars/{i}": h5py.ExternalLink("w.h5part", "w") for i in (0, 1)}
    assert "may name no other" in refusal(
        keras([keras_input(2, 1), layer("SimpleRNN", units=1, use_bias=False)], weights)
    )
    with zipfile.ZipFile("models/w.npz", "w") as archive:
        archive.writestr("../made.npy", npy_header(1) + bytes(4))
    assert "extra: ../made" in refusal(as_weights("models/w.npz"))
    assert not list(Path("..").glob("made*")) and not list(Path().rglob("made*"))
