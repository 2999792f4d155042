"""Ordinary files whose meaning is easy to get wrong. The right values come from NumPy."""

import json
import struct
import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pytest
from crafted import (
    FLOAT,
    Arguments,
    as_weights,
    external,
    field,
    hdf5,
    keras,
    keras_input,
    layer,
    node,
    onnx,
    refusal,
    run,
    saved,
    stored,
)

RANDOM = np.random.default_rng(0)


def result(*arguments: str) -> dict[str, Any]:
    done = run([*arguments, "--json"])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def exported(parts: bytes, shape: tuple[int, ...] = (0, 2), producer: str = "pytorch") -> str:
    """An extent of 0 is left open. The first node's name shows PyTorch's older exporter."""
    first = field(1, field(1, "x") + field(2, "unused") + field(3, "/Identity") + field(4, "Identity"))
    name = onnx(first + parts, shape)[1]
    return saved(name, Path(name).read_bytes() + field(2, producer))


def output_is(expected: np.ndarray, model: str, x: np.ndarray, *options: str) -> bool:
    np.savez("data.npz", x=x, y=expected.astype("f4"))
    return result("evaluate", model, "--data", "data.npz", "--loss", "mse", *options)["loss"] < 1e-9


def parameters_of(model: str, *options: str) -> set[str]:
    result("convert", model, *options, "-o", "converted.h5", "--force")
    with h5py.File("converted.h5") as file:
        kinds = zip(file["graph/tensor_names"].asstr(), file["graph/tensor_kinds"].asstr(), strict=True)
        return {name for name, kind in kinds if kind == "parameter"}


def standardising(mean: str, std: str, producer: str = "pytorch") -> str:
    tensors = (
        stored(mean, [0.5, 0.4]) + stored(std, [0.2, 0.3]) + stored("fc.weight", RANDOM.normal(size=(2, 2)))
    )
    steps = node("Sub", f"x {mean}", "a") + node("Div", f"a {std}", "b") + node("MatMul", "b fc.weight")
    return exported(tensors + steps, producer=producer)


@pytest.mark.parametrize(
    ("mean", "std", "producer"),
    [
        ("mean", "std", "pytorch"),
        ("norm.input_mean", "norm.scale", "pytorch"),
        ("_torch_params.bn/moving_mean", "_torch_params.bn/moving_variance", "pytorch"),
        ("model/my_layer/sub/y:0", "model/normalization_2/Maximum:0", "tf2onnx"),
    ],
)
def test_input_statistics_are_no_parameters(mean: str, std: str, producer: str) -> None:
    assert parameters_of(standardising(mean, std, producer)) == {"fc.weight"}


def test_tensors_that_could_be_either_need_an_option() -> None:
    model = standardising("centre", "spread")
    assert "centre, spread. Give --freeze" in refusal(["info", model])
    assert ": spread. Give" in refusal(["info", model, "--freeze", "centre"])
    assert parameters_of(model, "--freeze", "centre", "--unfreeze", "spread") == {"fc.weight", "spread"}
    assert parameters_of(model, "--freeze", "*", "--unfreeze", "fc.*") == {"fc.weight"}
    assert "matches no tensor" in refusal(["info", model, "--freeze", "center"])
    assert parameters_of(standardising("bias", "gamma")) == {"fc.weight", "bias", "gamma"}


def test_the_mean_in_a_keras_export_of_batch_norm_is_no_parameter() -> None:
    names = ["onnx::Sub_1", "onnx::Mul_2", "onnx::Add_3"]
    steps = (
        node("Sub", f"x {names[0]}", "a") + node("Mul", f"a {names[1]}", "b") + node("Add", f"b {names[2]}")
    )
    model = exported(b"".join(stored(name, RANDOM.normal(size=(1, 2))) for name in names) + steps)
    assert parameters_of(model) == set(names[1:])


def test_the_batch_size_is_no_number() -> None:
    def divided_by_extent(axis: int) -> str:
        size = node("Shape", "x", "s") + node("Gather", "s axis", "n") + node("Cast", "n", "real", to=FLOAT)
        steps = node("Mul", "x weight", "a") + node("Div", "a real")
        return exported(stored("axis", axis) + stored("weight", [0.0, 0.0]) + size + steps)

    assert "depends on the batch size" in refusal(["info", divided_by_extent(0)])
    assert parameters_of(divided_by_extent(1)) == {"weight"}


@pytest.mark.parametrize("trained_scale", [1, 1 / 255])
def test_a_leading_batch_norm_shows_how_pixels_were_scaled(trained_scale: float) -> None:
    pixels = RANDOM.integers(0, 256, (50, 2)).astype("u1")
    x = pixels * trained_scale
    tensors = {"g": [1.0, 1.0], "b": [0.0, 0.0], "m": x.mean(0), "v": x.var(0)}
    parts = b"".join(stored(name, values) for name, values in tensors.items())
    model = exported(parts + node("BatchNormalization", "x g b m v"))
    assert output_is((x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5), model, pixels)
    if trained_scale == 1:
        np.savez("dark.npz", x=pixels // 8, y=x)
        assert "Give --scale 1" in refusal(["evaluate", model, "--data", "dark.npz"])


def save_grey_png(name: str, pixels: np.ndarray) -> None:
    def chunk(kind: bytes, content: bytes) -> bytes:
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">2I5B", pixels.shape[1], pixels.shape[0], 8 * pixels.itemsize, 0, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(f">u{pixels.itemsize}").tobytes() for row in pixels)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    saved(
        name,
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b""),
    )


@pytest.mark.parametrize("white", [255, 65535])
@pytest.mark.parametrize("shape", [(1, 4, 5), (3, 4, 5), (4, 5, 3), (3, 0, 0)])
def test_grey_images_keep_their_bits_and_fit_a_colour_model(white: int, shape: tuple[int, ...]) -> None:
    pixels = RANDOM.integers(0, white, (4, 5)).astype("u1" if white == 255 else "u2")
    save_grey_png("images/a.png", pixels)
    model = exported(stored("weight", [3.0]) + node("Mul", "x weight"), (0, *shape))
    line = ["evaluate", model, "--data", "images", "--target", "inputs"]
    assert result(*line)["loss"] == pytest.approx(np.mean((2 * (pixels / white)) ** 2), rel=2e-6)
    assert "another bit depth" in refusal([*line, "--scale", "1/65535" if white == 255 else "1/255"])


def save_table(name: str, x: np.ndarray) -> str:
    np.savetxt(name, np.c_[x, np.arange(len(x)) % 2], header="a b c label")
    return name


def test_a_table_is_standardised_for_an_architecture_and_the_model_remembers_it() -> None:
    x = RANDOM.normal(size=(40, 3)) * [1e4, 1e-3, 0] + [1e9, 1, 7]
    mean, std = x.mean(0), np.where(x.std(0) > 0, x.std(0), 1)
    raw, standard = save_table("raw.txt", x), save_table("standard.txt", (x - mean) / std)

    def loss(*arguments: str) -> float:
        return result("evaluate", *arguments, "--precision", "float64")["loss"]

    assert loss("mlp:3-2", "--data", raw) == pytest.approx(
        loss("mlp:3-2", "--data", standard, "--scale", "1")
    )
    assert loss("mlp:3-2", "--data", raw, "--scale", "1") > 1e6
    result("convert", "mlp:3-2", "--data", raw, "-o", "m.h5")
    with h5py.File("m.h5") as file:
        assert np.allclose([file.attrs["mean"], file.attrs["std"]], [mean, std], rtol=1e-9)
        np.savez("w.npz", **{name: values[()] for name, values in file["tensors"].items()})

    # Other rows get the statistics of training, wherever the model's weights are used.
    few, few_standard = save_table("few.txt", x[:4]), save_table("few-standard.txt", (x[:4] - mean) / std)
    right = loss("mlp:3-2", "--data", few_standard, "--weights", "w.npz")
    assert loss("m.h5", "--data", few) == pytest.approx(right)
    assert loss("mlp:3-2", "--weights", "m.h5", "--data", few) == pytest.approx(right)
    np.savetxt("turned.txt", np.loadtxt(few)[:, ::-1], header="label c b a")
    assert loss("mlp:3-2", "--weights", "m.h5", "--data", "turned.txt") == pytest.approx(right)
    assert "another scale, mean or std" in run(["slice", "mlp:3-2", "--data", few, "--to", "m.h5"]).stderr
    assert "Give --scale 1" in run(["slice", "mlp:3-2", "--data", raw, "--to", "w.npz"]).stderr
    result("slice", "mlp:3-2", "--seed", "1", "--data", raw, "--to", "m.h5", "--x", "3")


def test_a_config_file_may_end_its_lines_with_cr() -> None:
    line = ["evaluate", "mlp:2-2", "--data", "spirals"]
    config = saved("run.ini", b"# my run\rweight-decay = 0.1\r")
    assert result(*line, "--config", config)["loss"] == result(*line, "--weight-decay", "0.1")["loss"]


def test_a_large_constant_initialiser_is_passed_over() -> None:
    table = np.zeros((20_000, 101), int)
    start = {
        "class_name": "Constant",
        "config": {"value": {"class_name": "__numpy__", "config": {"value": table.tolist()}}},
    }
    embedding = layer("Embedding", input_dim=20_000, output_dim=101, embeddings_initializer=start)
    line = keras([keras_input(3), embedding], {"layers/embedding/vars/0": table.astype("f4")})
    assert result(*line)["parameters"] == table.size


def test_a_newer_hdf5_format_is_not_called_damaged() -> None:
    content = bytearray(Path(hdf5(lambda file: file.create_group("a"))).read_bytes())
    # The superblock's version follows the signature.
    content[8] = 9
    message = refusal(as_weights(saved("f.h5", bytes(content))))
    assert "newer HDF5 format" in message and "damaged" not in message


def save_safetensors(name: str, tensors: dict[str, np.ndarray]) -> str:
    header, content = {}, b""
    for key, values in tensors.items():
        start, content = len(content), content + values.astype("<f4").tobytes()
        header[key] = {"dtype": "F32", "shape": values.shape, "data_offsets": [start, len(content)]}
    text = json.dumps(header).encode()
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return saved(name, struct.pack("<Q", len(text)) + text + content)


def test_shards_are_read_from_their_index_or_their_folder() -> None:
    tensors = {"fc1.weight": RANDOM.normal(size=(2, 2)), "fc1.bias": RANDOM.normal(size=2)}
    x = RANDOM.normal(size=(5, 2))

    def sharded(stem: str) -> str:
        places = {name: f"{stem}-0000{i}-of-00002.safetensors" for i, name in enumerate(tensors, 1)}
        for name, place in places.items():
            save_safetensors(f"saved/{place}", {name: tensors[name]})
        return saved("saved/model.safetensors.index.json", json.dumps({"weight_map": places}).encode())

    y = x @ tensors["fc1.weight"].T + tensors["fc1.bias"]
    for weights in (sharded("model"), "saved"):
        assert output_is(y, "mlp:2-2", x, "--weights", weights)
    assert ".index.json" in refusal(as_weights("saved/model-00001-of-00002.safetensors"))
    assert "--side-file" in refusal(as_weights(sharded("other")))
    assert output_is(y, "mlp:2-2", x, "--weights", "saved", "--side-file", "saved")


def test_a_tied_tensor_may_come_under_its_other_name() -> None:
    x, weight, other = RANDOM.normal(size=(5, 2)), RANDOM.normal(size=(2, 2)), RANDOM.normal(size=(2, 2))
    first = (
        stored("lm.head.weight", other)
        + stored("lm.bias", [1.0, 2.0])
        + node("Gemm", "x lm.head.weight lm.bias", "a")
    )
    tied = exported(first + node("MatMul", "a lm.head.weight"))
    for names in (["table.weight"], ["table.weight", "head.weight"]):
        weights = save_safetensors("w.safetensors", {"bias": np.ones(2)} | dict.fromkeys(names, weight))
        assert output_is((x @ weight + 1) @ weight, tied, x, "--weights", weights)
    save_safetensors(weights, {"bias": np.ones(2), "head.weight": weight, "table.weight": other})
    assert "extra: lm.table.weight" in refusal(["info", tied, "--weights", weights])
    save_safetensors(weights, {"bias": np.ones(2), "table.weight": weight})
    assert "missing: lm.head.weight" in refusal(
        ["info", exported(first + node("Relu", "a")), "--weights", weights]
    )


def test_batch_statistics_are_never_kept_from_the_model() -> None:
    model = ["mlp:2-2-2", "--normalization", "batch"]
    result("convert", *model, "-o", "m.h5")
    with h5py.File("m.h5") as file:
        np.savez(
            "w.npz", **{name: values[()] for name, values in file["tensors"].items() if "running" not in name}
        )
    assert "missing: bn1.running_mean, bn1.running_var" in refusal(["info", *model, "--weights", "w.npz"])


def reading(location: str, name: str = "s.onnx") -> Arguments:
    return onnx(external(location) + node("Mul", "x w"), name=name)


def test_a_model_reads_only_side_files_with_its_own_stem() -> None:
    for name in ("s.onnx.data", "s.onnx_data", "s-2.bin", "secrets", "keys"):
        saved(name, bytes(8))
    for name in ("s.onnx.data", "s.onnx_data", "s-2.bin"):
        result(*reading(name))
    Path("s.link").symlink_to("keys")
    for name in ("secrets", "keys", "s.link"):
        assert "--side-file" in refusal(reading(name))
        assert "--side-file" in refusal([*reading(name), "--side-file", "s-2.bin"])
        result(*reading(name), "--side-file", name)
    weights = hdf5(lambda file: file.create_dataset("w", (2,), "f4", external=[("keys", 0, 8)]))
    assert "--side-file" in refusal([*reading("s-2.bin"), "--weights", weights])


@pytest.mark.parametrize("store", ["blobs", "private"])
def test_links_are_followed_within_hugging_faces_cache(store: str) -> None:
    for folder in (store, "snapshots/main"):
        Path(folder).mkdir(parents=True)
    reading("model.onnx_data", f"{store}/1a")
    saved(f"{store}/2b", bytes(8))
    for name, blob in (("model.onnx", "1a"), ("model.onnx_data", "2b")):
        Path(f"snapshots/main/{name}").symlink_to(f"../../{store}/{blob}")
    assert run(["info", "snapshots/main/model.onnx"]).returncode == (0 if store == "blobs" else 2)


def test_a_data_set_may_link_to_any_file_in_its_folder() -> None:
    hdf5(lambda file: file.create_dataset("x", data=np.ones((3, 2))), "part.h5")
    data = hdf5(lambda file: file.update(x=h5py.ExternalLink("part.h5", "x")))
    assert result("evaluate", "mlp:2-2", "--data", data, "--target", "inputs")["samples"] == 3
