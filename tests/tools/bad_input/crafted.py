"""Writes files in the working directory, and runs lossland on them within 2 GB."""

import io
import json
import resource
import subprocess
import zipfile
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

ROOT = Path(__file__).parents[3]
PROGRAM = str(ROOT / "build/lossland")
MODEL = ROOT / "tests/fixtures/format1/model.h5"
FLOAT, INT64 = 1, 7
Arguments = list[str]


def run(arguments: Arguments) -> subprocess.CompletedProcess[str]:
    def restrict() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        # Not a timing: the work that these inputs ask for would take hours.
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    line = [PROGRAM, *arguments, "--threads", "1"]
    return subprocess.run(line, capture_output=True, text=True, errors="replace", preexec_fn=restrict)


def refusal(arguments: Arguments) -> str:
    done = run(arguments)
    assert done.returncode == 2 and done.stderr.count("lossland: ") == 1 and not done.stdout, done.stderr[
        :2000
    ]
    assert len(done.stderr) < 2000
    return done.stderr


def saved(name: str, content: bytes) -> str:
    Path(name).write_bytes(content)
    return name


def varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, *values: int | str | bytes) -> bytes:
    """A field of a protobuf message, once for each value. The numbers are those of onnx.proto."""
    parts = (value.encode() if isinstance(value, str) else value for value in values)
    return b"".join(
        varint(number << 3) + varint(part)
        if isinstance(part, int)
        else varint(number << 3 | 2) + varint(len(part)) + part
        for part in parts
    )


def node(kind: str, inputs: str, outputs: str = "y", **attributes: int | str | bytes) -> bytes:
    place = {int: 3, str: 4, bytes: 6}
    listed = [field(1, name) + field(place[type(value)], value) for name, value in attributes.items()]
    return field(
        1, field(1, *inputs.split(" ")) + field(2, *outputs.split()) + field(4, kind) + field(5, *listed)
    )


def stored(name: str, values: object) -> bytes:
    array = np.asarray(values)
    kind = INT64 if array.dtype.kind == "i" else FLOAT
    raw = array.astype("<i8" if kind == INT64 else "<f4").tobytes()
    return field(5, field(1, *array.shape) + field(2, kind) + field(8, name) + field(9, raw))


def external(location: str, name: str = "w", size: int = 2) -> bytes:
    entry = field(1, "location") + field(2, location)
    return field(5, field(1, size) + field(2, FLOAT) + field(8, name) + field(13, entry) + field(14, 1))


def body(parts: bytes, inputs: str, outputs: str) -> bytes:
    return (
        parts
        + field(11, *(field(1, x) for x in inputs.split()))
        + field(12, *(field(1, y) for y in outputs.split()))
    )


def onnx(parts: bytes, shape: tuple[int, ...] = (1, 2), name: str = "m.onnx") -> Arguments:
    """A graph from x to y."""
    kind = field(1, field(1, FLOAT) + field(2, field(1, *(field(1, extent) for extent in shape))))
    graph = parts + field(11, field(1, "x") + field(2, kind)) + field(12, field(1, "y"))
    return ["info", saved(name, field(1, 8) + field(7, graph) + field(8, field(2, 17)))]


def keras(layers: list, weights: dict | None = None, text: bytes | None = None) -> Arguments:
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.update(weights or {})
    with zipfile.ZipFile("m.keras", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "3.8.0"}))
        archive.writestr("config.json", text or json.dumps(layer("Sequential", layers=layers)))
        archive.writestr("model.weights.h5", image.getvalue())
    return ["info", "m.keras"]


def layer(kind: str, **config: object) -> dict:
    return {"class_name": kind, "config": {"name": kind.lower(), "trainable": True, **config}}


def keras_input(*shape: int) -> dict:
    return layer("InputLayer", batch_shape=[None, *shape])


def npy_header(*shape: int) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return header.getvalue()


def on_data(name: str) -> Arguments:
    return ["evaluate", "mlp:2-2", "--data", name, "--target", "inputs"]


def as_weights(name: str) -> Arguments:
    return ["info", "mlp:2-2", "--weights", name]


def hdf5(fill: Callable[[h5py.File], object], name: str = "f.h5") -> str:
    with h5py.File(name, "w") as file:
        fill(file)
    return name
