"""The native engine: the module exported through ONNX, and checked against PyTorch."""

import contextlib
import io
import logging
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._arrays import FROZEN, PARAMETER, STATISTIC, Array, by_name, dataset, joined
from .._core import InputError
from .._land import Land, Source
from .._options import Values
from .batches import leaves, mapped, on_tensors, sample_count
from .choice import nearby_point
from .engine import Network
from .losses import Named, split_batch
from .module import Module, Shell, cast
from .state_dicts import matched
from .training import Dropouts

# The relative tolerances of the loss and the gradient. An export may round float64 constants to float32.
_TOLERANCES = {"float32": (1e-4, 2e-3), "float64": (1e-6, 1e-5)}


class NotNative(Exception):
    """Why the native engine cannot stand in for PyTorch."""


def native_source(network: Network, values: Values) -> tuple[Source, bool]:
    """The source, and whether it also has all that the model does in training mode."""
    module, loss = network.module, network.loss
    if not isinstance(loss, Named):
        raise NotNative(f"it does not have {loss.name}")
    if any(tensor.device.type != "cpu" for tensor in module.tensors.values()):
        raise NotNative("the model is not on the CPU")
    if any(
        len(samples.blocks) > 1 or not sample_count(samples.blocks[0]) for samples in network.sets.values()
    ):
        raise NotNative("the batches differ in shape, or hold more than tensors of samples")
    if network.is_random:
        raise NotNative("the model draws random numbers in eval mode")

    blocks = {name: samples.blocks[0] for name, samples in network.sets.items()}
    first = next(iter(blocks.values()))
    values = values | {"loss": [loss.name]}
    try:
        model = _arranged(_exported(module, loss, first, bool(network.dropouts)), module)
        for name, block in blocks.items():
            _check(network, loss, model, name, block)
    except InputError as error:
        raise NotNative(str(error)) from error
    source = Source(values, in_memory=True, match_weights=partial(matched, module))
    source.subject.use_model(model)
    for (name, block), use in zip(
        blocks.items(), (source.subject.use_data, source.subject.use_test_data), strict=False
    ):
        use(_dataset(name, loss, block))
    return source, model.dropouts() == network.dropouts


def _inputs(batch: Any) -> dict[str, Tensor]:
    tensors = [leaf for leaf in leaves(split_batch(batch)[0]) if isinstance(leaf, Tensor)]
    return {f"lossland_input_{i}": tensor for i, tensor in enumerate(tensors)}


def _dataset(name: str, loss: Named, batch: Any) -> _core.Dataset:
    return dataset(name, _inputs(batch), loss.target(batch), copy=False)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter prints whole graphs where it fails, and failing is no error here."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def _exported(module: Module, loss: Named, block: Any, with_dropout: bool) -> _core.Model:
    # With two samples, the importer sees whether the model mixes them.
    example = on_tensors(lambda tensor: cast(tensor[[0, -1]], module.precision), block)
    form, inputs = split_batch(example)[0], _inputs(example)

    def forward(*tensors: Tensor) -> Tensor:
        given = iter(tensors)
        arguments = mapped(lambda leaf: next(given) if isinstance(leaf, Tensor) else leaf, form)
        with Dropouts(skips=False) if with_dropout else contextlib.nullcontext():
            return loss.output(module.model, arguments)

    def export(file: Path) -> None:
        shell = Shell(module.model, forward)
        shell.training = False
        arguments = tuple(inputs.values())
        torch.onnx.export(
            shell, arguments, file, input_names=[*inputs], dynamo=True, optimize=False, verbose=False
        )

    with tempfile.TemporaryDirectory(prefix="lossland-") as folder:
        file = Path(folder, "model.onnx")
        try:
            with _quietly():
                # The native engine applies an export's dropouts only in training.
                module.borrow(lambda: export(file), "dropout" if with_dropout else "eval")
        except Exception as error:
            cause = error.__cause__ or error
            raise NotNative(f"the export failed: {str(cause).strip().partition(chr(10))[0]}") from error
        shapes = {name: tuple(tensor.shape[1:]) for name, tensor in inputs.items()}
        try:
            return _core.Model.read(str(file), "", True, shapes)
        except InputError as error:
            raise NotNative(str(error).replace(str(file), "the export")) from error


def _arranged(model: _core.Model, module: Module) -> _core.Model:
    """Under PyTorch's names and in its order, with frozen and unused parameters as it has them."""
    exported, constants = {}, []
    for name, kind, array in model.tensors():
        own = module.first_name.get(name.removeprefix(Shell.PREFIX).partition("#")[0])
        if own is None:
            constants.append((name, STATISTIC if kind == STATISTIC else FROZEN, array, name))
        elif own in exported or own not in module.arrays:
            raise NotNative(f"the export does not keep {own} as one tensor")
        else:
            exported[own] = name, kind
    tensors: list[Any] = []
    for own, array in module.arrays.items():
        exported_name, kind = exported.get(own, (None, FROZEN))
        if module.kinds[own] == PARAMETER:
            tensors.append((own, PARAMETER, array, exported_name))
        elif exported_name:
            tensors.append((own, STATISTIC if kind == STATISTIC else FROZEN, array, exported_name))
    return model.arranged(tensors + constants)


def _check(network: Network, loss: Named, model: _core.Model, name: str, block: Any) -> None:
    """Compares loss and gradient on all samples, at the model's weights and at nearby ones."""
    module = network.module
    state, point = (joined(list(tensors.values())) for tensors in (module.statistics, module.parameters))
    objective = network.objective(name, {}, state, module.precision)
    # The export has two samples, so only another number shows whether the model computes with it.
    if network.sets[name].batch_size == 2:
        objective = objective.in_batches_of(3)
    source = Source(
        {"model": ["the export"], "data": [name], "loss": [loss.name], "precision": [module.precision]}
    )
    source.subject.use_model(model)
    source.subject.use_data(_dataset(name, loss, block))
    land = Land(source)

    nearby = nearby_point(module, loss, network.sets[name].example(module.precision))
    loss_tolerance, tolerance = _TOLERANCES[module.precision]
    floor = 0.0
    for weights in (joined([nearby[parameter] for parameter in module.parameters]), point):
        value, expected = objective.gradient(weights)
        found, gradient = land._with_problem(partial(_gradient_at, weights))
        where = "" if weights is point else " at nearby weights"
        if not abs(found - value.data_loss) <= loss_tolerance * max(abs(value.data_loss), 1e-2):
            raise NotNative(
                f"the export's loss{where} is {found:.7g}, where PyTorch has {value.data_loss:.7g}"
            )
        # Some gradients are zero but for rounding: that of the keys' bias in attention, and all at a minimum.
        floor = 0.1 * max(float(np.linalg.norm(expected)), floor)
        parts = by_name(gradient, land.shapes)
        for parameter, part in by_name(expected, land.shapes).items():
            if not np.linalg.norm(parts[parameter] - part) <= tolerance * (np.linalg.norm(part) + floor):
                raise NotNative(f"the export's gradient of {parameter}{where} differs from PyTorch's")


def _gradient_at(weights: Array, problem: _core.Problem) -> tuple[float, Array]:
    return problem.at(weights).gradient()
