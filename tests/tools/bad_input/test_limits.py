"""Input past each limit of docs/file-formats.md, and large input within them."""

import gzip
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pytest
from crafted import (
    MODEL,
    ROOT,
    Arguments,
    as_weights,
    body,
    external,
    field,
    hdf5,
    keras,
    keras_input,
    layer,
    node,
    npy_header,
    on_data,
    onnx,
    refusal,
    run,
    saved,
    stored,
)


def loop(parts: bytes, trips: int = 10**12, also: bytes = b"") -> Arguments:
    """`parts` make `next` of `v` and the step `i`."""
    return onnx(also + stored("n", trips) + node("Loop", "n  x", body=body(parts, "i c v", "c next")))


def nested_branches(depth: int) -> Arguments:
    parts = node("Relu", "x")
    for _ in range(depth):
        parts = node("If", "yes", then_branch=body(parts, "", "y"))
    return onnx(stored("yes", 1) + parts)


def constant_sum(parts: bytes) -> Arguments:
    """Adds the sum of the constant `c` to x."""
    return onnx(parts + node("ReduceSum", "c", "s") + node("Add", "x s"))


def keras_recurrent(steps: int) -> Arguments:
    weights = {f"layers/simple_rnn/cell/vars/{i}": np.ones((1, 1), "f4") for i in (0, 1)}
    return keras([keras_input(steps, 1), layer("SimpleRNN", units=1, use_bias=False)], weights)


def keras_doubling(depth: int) -> Arguments:
    """Each model calls the one within it twice."""

    def calls(*sources: list) -> list:
        tensors = [{"class_name": "__keras_tensor__", "config": {"keras_history": at}} for at in sources]
        return [{"args": [tensor], "kwargs": {}} for tensor in tensors]

    inner = layer("Identity")
    for level in range(depth):
        name = inner["config"]["name"]
        inner["inbound_nodes"] = calls(["inputlayer", 0, 0], [name, 0, 0])
        ends = {"input_layers": [["inputlayer", 0, 0]], "output_layers": [[name, 1 + (level > 0), 0]]}
        inner = layer("Functional", layers=[keras_input(2), inner], **ends)
    return keras([inner])


def keras_wrapped(depth: int) -> Arguments:
    inner = layer("SimpleRNN", units=1)
    for _ in range(depth):
        inner = layer("Bidirectional", layer=inner)
    return keras([keras_input(2, 1), inner])


def deflated_zeros(head: bytes, megabytes: int) -> bytes:
    """A raw deflate stream, made by repeating one block."""
    packer = zlib.compressobj(9, wbits=-15)
    start = packer.compress(head) + packer.flush(zlib.Z_FULL_FLUSH)
    block = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return start + block * megabytes + packer.flush()


def gzip_bomb(head: bytes, megabytes: int) -> bytes:
    size = struct.pack("<4xI", (len(head) + (megabytes << 20)) % (1 << 32))
    return gzip.compress(b"")[:10] + deflated_zeros(head, megabytes) + size


def zip_bomb(name: str, members: list[str], head: bytes, megabytes: int, stated: int | None = None) -> str:
    """All members are the same bytes of the archive."""
    packed = deflated_zeros(head, megabytes)
    sizes = struct.pack("<HHHIIII", 20, 0, 8, 0, 0, len(packed), stated or len(head) + (megabytes << 20))
    local = b"PK\3\4" + sizes + bytes(4) + packed
    listing = b"".join(b"PK\1\2\x14\0" + sizes + struct.pack("<H16x", len(m)) + m.encode() for m in members)
    end = struct.pack("<4xHHII2x", len(members), len(members), len(listing), len(local))
    return saved(name, local + listing + b"PK\5\6" + end)


def compressed_zeros(file: h5py.File) -> None:
    weights = file.create_dataset("w", (3000, 1 << 18), "f4", chunks=(1, 1 << 18), compression="gzip")
    chunk = zlib.compress(bytes(1 << 20))
    for row in range(len(weights)):
        weights.id.write_direct_chunk((row, 0), chunk)


def long_model_file(count: int) -> Arguments:
    with h5py.File(saved("m.h5", MODEL.read_bytes()), "r+") as file:
        del file["graph/nodes"], file["graph/ops"]
        file["graph/ops"] = ["input"]
        file.create_dataset("graph/nodes", data=np.zeros(11 * count, "i1"), compression="gzip")
    return ["info", "m.h5"]


def formula(text: str) -> Arguments:
    return ["evaluate", "--config", saved("formula.ini", f"function = {text}".encode()), "--at", "0.5"]


def ranges(count: int) -> bytes:
    """`count` ranges of 16 million numbers, summed into c."""
    parts = stored("one", 1) + stored("c0", 0)
    for i in range(count):
        parts += stored(f"n{i}", 16_000_000 + i) + node("Range", f"one n{i} one", f"r{i}")
        parts += node("ReduceMax", f"r{i}", f"m{i}") + node("Add", f"c{i} m{i}", f"c{i + 1}")
    return parts + node("Identity", f"c{count}", "c")


def expanded(*shape: int) -> bytes:
    return stored("two", [1, 2]) + stored("to", [*shape, 2]) + node("Expand", "two to", "e")


# The arguments, and what the message must say.
PAST_LIMITS: dict[str, tuple[Callable[[], Arguments], str]] = {
    "elements": (
        lambda: onnx(node("Relu", "x"), (1, 1 << 20, 1 << 20)),
        "m.onnx.*limit of 68719476736 elements",
    ),
    "axes": (lambda: onnx(node("Relu", "x"), (1,) * 100_000), "m.onnx.*limit of 16 axes"),
    "lookup rows": (lambda: onnx(expanded(1 << 25) + node("Gather", "e x")), "m.onnx.*limit of 16777216"),
    "parameters": (lambda: ["info", "mlp:100000-100000-2"], "2000000000 parameters"),
    "layers of an architecture": (lambda: ["info", "resnet6002"], "2000"),
    "onnx nodes": (lambda: onnx(field(1, b"") * 20_000_000), "m.onnx.*limit of 1000000 operations"),
    "onnx fields": (lambda: onnx(field(5, b"") * 20_000_000), "m.onnx.*limit of 5000000"),
    "onnx empty loop": (lambda: loop(node("Identity", "v", "next")), "m.onnx.*limit of 1000000 operations"),
    "onnx loop": (lambda: loop(node("Tanh", "v", "next")), "m.onnx.*limit of 1000000 operations"),
    "onnx loop of constants": (
        lambda: loop(node("Mul", "i i", "k") + node("Add", "v k", "next")),
        "m.onnx.*limit of 1000000 operations",
    ),
    "onnx steps": (
        lambda: onnx(stored("w", np.ones((1, 1, 1))) + node("RNN", "x w w", layout=1), (1, 900_000, 1)),
        "m.onnx.*limit of 1000000 operations",
    ),
    "onnx nesting": (lambda: nested_branches(2000), "m.onnx.*nests.*limit"),
    "onnx recursion": (
        lambda: ["info", str(ROOT / "tests/fixtures/onnx/recursive.onnx")],
        "limit of 64 levels",
    ),
    "onnx list": (lambda: onnx(node("SplitToSequence", "x", axis=1), (1, 1 << 30)), "m.onnx.*limit of 16384"),
    "one computed constant": (
        lambda: constant_sum(expanded(1 << 32) + node("CumSum", "e zero", "c") + stored("zero", 0)),
        "m.onnx.*limit of 134217728 numbers",
    ),
    "many computed constants": (lambda: constant_sum(ranges(1000)), "m.onnx.*limit of 134217728 numbers"),
    "resizing": (
        lambda: onnx(stored("to", [1, 1 << 24]) + node("Resize", "x   to", mode="cubic"), (1, 100)),
        "m.onnx.*limit of 134217728 numbers",
    ),
    "overlapping external data": (
        lambda: onnx(external(saved("m.data", bytes(4 << 20)), size=1 << 20) * 5000),
        "m.onnx.*limit of 100 times",
    ),
    "keras steps": (lambda: keras_recurrent(1 << 30), "m.keras.*limit of 1000000 operations"),
    "keras calls": (lambda: keras_doubling(30), "m.keras.*limit of 1000000 operations"),
    "keras wrappers": (lambda: keras_wrapped(60), "m.keras.*Bidirectional within another"),
    "keras layers": (lambda: keras([layer("Identity")] * 100_001), "m.keras.*limit of 100000 layers"),
    "keras names": (
        lambda: keras([layer("Sequential", name="n" * 10**6, layers=[{}] * 50_000)]),
        "limit of 1000 bytes",
    ),
    "json depth": (lambda: keras([], text=b"[" * 10**6), "m.keras.*limit of 200 levels"),
    "json values": (lambda: keras([], text=b"[" + b"0," * (10 << 20)), "m.keras.*limit of 2000000"),
    "json bytes": (lambda: keras([], text=b" " * (257 << 20)), "m.keras.*limit of 268435456 bytes"),
    "safetensors header": (
        lambda: as_weights(saved("w", struct.pack("<Q", 1 << 31) + b"{}")),
        "w is.*268435456",
    ),
    "nodes of a model file": (lambda: long_model_file(1_500_000), "m.h5.*limit of 1000000 operations"),
    "npz array": (
        lambda: on_data(zip_bomb("d.npz", ["x.npy"], npy_header(3000, 1 << 18), 3000)),
        "x.npy in d.npz needs 2.93 GB.*limit",
    ),
    "zip overlap": (
        lambda: as_weights(
            zip_bomb("w.npz", [f"{i}.npy" for i in range(900)], npy_header(100, 1 << 18), 100)
        ),
        "w.npz.*limit of 1032 times",
    ),
    "zip size understated": (
        lambda: [
            "info",
            zip_bomb("m.keras", ["config.json", "metadata.json", "model.weights.h5"], b"", 9000, 9),
        ],
        "m.keras is damaged",
    ),
    "gzipped idx": (
        lambda: on_data(saved("images-idx3.gz", gzip_bomb(struct.pack(">3I", 0x802, 9000, 1 << 20), 9000))),
        "images-idx3.gz needs 8.79 GB.*limit",
    ),
    "gzipped csv": (
        lambda: on_data(saved("d.csv.gz", gzip_bomb(b"", 9000))),
        "d.csv.gz.*limit of 536870912 bytes",
    ),
    "gzipped csv, size understated": (
        lambda: on_data(saved("d.csv.gz", gzip_bomb(b"", 8192))),
        "d.csv.gz.*limit of 536870912 bytes",
    ),
    "csv cells": (lambda: on_data(saved("d.csv", b"\t" * (50 << 20))), "d.csv.*limit of 4000000 cells"),
    "image": (
        lambda: on_data(str(Path(saved("a.pgm", b"P5 10000 10000 255 ")).resolve().parent)),
        "a.pgm.*limit is 67108864 pixels",
    ),
    "hdf5 compressed": (lambda: as_weights(hdf5(compressed_zeros)), "f.h5: /w needs 2.93 GB.*limit"),
    "hdf5 never filled": (
        lambda: as_weights(
            hdf5(lambda f: [f.create_dataset(f"w{i}", (10 << 20,), "f4") for i in range(900)])
        ),
        "f.h5.*limit of 4096 to 1",
    ),
    "hdf5 nesting": (lambda: on_data(hdf5(lambda f: f.create_group("g/" * 500))), "f.h5.*limit of 100"),
    "formula length": (lambda: formula("x1+" * 400_000 + "1"), "limit is 1000000"),
    "formula nesting": (lambda: formula("(" * 500_000), "more than 200 deep"),
    "formula variables": (lambda: formula("x10000001"), "x1 to x10000000"),
    "config file": (lambda: formula("1" * (17 << 20)), "formula.ini.*limit"),
    "grid": (lambda: ["slice", "--function", "beale", "--x=0:1:3000", "--y=0:1:3000"], "limit.* 4,000,000"),
    "grid axis": (lambda: ["slice", "--function", "beale", "--x=0:1:99999999999"], "4,000,000"),
}


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_input_past_a_limit_is_refused(name: str) -> None:
    make, message = PAST_LIMITS[name]
    assert re.search(message, refusal(make()))


def chain(count: int) -> bytes:
    links = (node("Tanh", f"v{i}", f"v{i + 1}") for i in range(count))
    return (
        stored("w", [1.0, 2.0]) + node("Mul", "x w", "v0") + b"".join(links) + node("Identity", f"v{count}")
    )


def with_gradient(arguments: Arguments, inputs: tuple[int, ...] = (2,), outputs: int = 2) -> Arguments:
    np.savez("d.npz", x=np.ones((1, *inputs), "f4"), y=np.ones((1, outputs), "f4"))
    return ["evaluate", arguments[1], "--data", "d.npz", "--loss", "mse"]


def wide_table(columns: int) -> Arguments:
    rows = [",".join(f"c{i}" for i in range(columns)), *[",".join("1" * columns)] * 3]
    return [
        "evaluate",
        f"mlp:{columns - 1}-2",
        "--data",
        saved("d.csv", "\n".join(rows).encode()),
        "--target",
        "c0",
    ]


def many_tensors(count: int) -> Arguments:
    parts = (stored(f"w{i}", [1.0, i]) + node("Add", f"v{i} w{i}", f"v{i + 1}") for i in range(count))
    return onnx(node("Identity", "x", "v0") + b"".join(parts) + node("Identity", f"v{count}"))


# At these sizes, time that grew with the square would be past what run() allows.
LARGE: dict[str, Callable[[int], Arguments]] = {
    "sum": lambda n: formula("+".join(f"x{i + 1}^2" for i in range(n))),
    "product": lambda n: formula("*".join(f"x{i % 7 + 1}" for i in range(n))),
    "onnx chain": lambda n: with_gradient(onnx(chain(n))),
    "onnx tensors": lambda n: with_gradient(many_tensors(n // 2)),
    "keras steps": lambda n: with_gradient(keras_recurrent(n // 5), (n // 5, 1), 1),
    "keras layers": lambda n: keras([keras_input(2), *(layer("ReLU", name=f"r{i}") for i in range(n // 2))]),
    "csv columns": lambda n: wide_table(4 * n),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_input_within_the_limits_is_read(name: str) -> None:
    done = run(LARGE[name](20_000))
    assert done.returncode == 0, done.stderr
