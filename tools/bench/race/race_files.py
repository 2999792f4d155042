"""Peers for a model file that the user gives: ONNX Runtime, or Keras on JAX. They run forward passes."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from race_timing import Way, Work
from race_torch import onnxruntime_session

BATCH_SIZES = (8, 32, 128, 512, 2048)


def read_samples(file: Path, info: Any, is_autoencoder: bool) -> tuple[Any, Any]:
    """Inputs and targets, prepared as `lossland info` says."""
    with h5py.File(file) as root:
        split = root.get("train", root)
        inputs, (described,) = split["inputs"][()], info["inputs"]
        if not described["integer"]:
            inputs = (inputs * info["scale"] - np.array(info["mean"] or 0)) / np.array(info["std"] or 1)
        inputs = inputs.reshape(len(inputs), *described["shape"])
        inputs = inputs.astype(np.int64 if described["integer"] else np.float32)
        return inputs, inputs if is_autoencoder else split["targets"][()]


def loss_of(outputs: Any, targets: Any, name: str) -> float:
    outputs = np.asarray(outputs, np.float64)
    if name == "mse":
        return float(np.mean((outputs - targets.reshape(outputs.shape)) ** 2))
    in_unit_interval = outputs.min() >= 0 and outputs.max() <= 1
    if name == "binary-cross-entropy":
        p = np.clip(outputs if in_unit_interval else 1 / (1 + np.exp(-outputs)), 1e-45, 1 - 1e-8)
        targets = targets.reshape(p.shape)
        return float(-np.mean(targets * np.log(p) + (1 - targets) * np.log1p(-p)))
    if in_unit_interval and np.allclose(outputs.sum(-1), 1, atol=1e-4):
        outputs = np.log(np.maximum(outputs, 1e-45))
    logits, labels = outputs.reshape(-1, outputs.shape[-1]), targets.reshape(-1)
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(labels)), labels.clip(0)]
    return float(losses[labels >= 0].mean())


def keras_forward(file: Path) -> Callable[[Any], Any]:
    os.environ["KERAS_BACKEND"] = "jax"
    import jax
    import keras

    model = keras.saving.load_model(file, compile=False)
    state = [[v.value for v in kind] for kind in (model.trainable_variables, model.non_trainable_variables)]
    forward = jax.jit(lambda state, x: model.stateless_call(*state, x)[0])
    return lambda x: forward(state, x)


def file_ways(model: Path, data: Path, info: Any, is_autoencoder: bool) -> list[Way]:
    inputs, targets = read_samples(data, info, is_autoencoder)
    sizes = [size for size in BATCH_SIZES if size < len(inputs) / 2] + [min(len(inputs), BATCH_SIZES[-1])]
    is_fixed = False
    forward: Callable[[Any], Any]
    if model.suffix == ".onnx":
        session = onnxruntime_session(model)
        (feed,), first = session.get_inputs(), session.get_outputs()[0].name
        if is_fixed := isinstance(feed.shape[0], int):
            sizes = [feed.shape[0]]

        def forward(x: Any) -> Any:
            return session.run([first], {feed.name: x})[0]
    else:
        forward, sizes = keras_forward(model), sizes[-3:]

    def prepare(size: int, count: int) -> Work:
        batches = [inputs[first : min(count, first + size)] for first in range(0, count, size)]
        if is_fixed:
            batches[-1] = np.resize(batches[-1], (size, *inputs.shape[1:]))
        return lambda: [np.asarray(output) for output in [forward(x) for x in batches]]

    def figure(outputs: list[Any]) -> float:
        return loss_of(np.concatenate(outputs)[: len(inputs)], targets, info["loss_function"])

    return [Way("", sizes, prepare, figure, compiles=model.suffix != ".onnx")]
