"""Opens a live Keras model through a saved file, and checks that the file computes what the model does."""

import importlib
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ._arrays import Array, host_array
from ._checkpoints import is_path
from ._core import InputError
from ._land import Land, Source
from ._open import arrays_of, load, with_data
from ._options import OPENING, values_of

_BATCH_SIZE = 256
_MADE_UP_SAMPLES = 16
# Keras clips probabilities at 1e-7, and float32 rounds 1 - p well before that.
_SATURATION = 1e-4


def from_keras(model: Any, data: Any, *, test_data: Any = None, **options: Any) -> Land:
    """A built Keras model with its compiled loss, on data as for load(). uint8 inputs are not scaled.

    It is refused unless lossland's copy has the same outputs, loss and trainable weights as the model.
    """
    defaults = {} if is_path(data) else {"scale": 1}
    values = values_of(defaults | options, OPENING, "from_keras")
    folder = tempfile.TemporaryDirectory(prefix="lossland-")
    model.save(file := Path(folder.name, f"{model.name}.keras"))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("backend.txt", _keras_of(model).backend.backend())
    names = [tensor.name for tensor in getattr(model, "inputs", None) or []]
    if data is not None and not is_path(data):
        data = arrays_of(data, "the given data", names)
    source = Source(values | {"model": [str(file)]}, in_memory=True, folder=folder)
    land = with_data(source, data, test_data, names)
    _Comparison(model, file, options).check(land, data if isinstance(data, tuple) else None)
    return land


def _keras_of(model: Any) -> Any:
    """The package that the model belongs to, which is keras or tf_keras."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return importlib.import_module("tf_keras" if "tf_keras" in packages else "keras")


def _leaves(nested: Any) -> list[Any]:
    """In Keras's order, which for a dict is that of its sorted keys."""
    if isinstance(nested, Mapping):
        nested = [nested[key] for key in sorted(nested)]
    return (
        [leaf for item in nested for leaf in _leaves(item)] if isinstance(nested, list | tuple) else [nested]
    )


def _contents(arrays: Iterable[Any]) -> Counter[bytes]:
    return Counter(host_array(array, copy=False).astype("float32").tobytes() for array in arrays)


def _is_saturated(outputs: Array, targets: Array) -> Array:
    """For each sample, whether it is a mistake so confident that Keras's cross-entropy is inexact."""
    if outputs.min() < 0 or outputs.max() > 1:
        return np.zeros(len(outputs), bool)
    if targets.size != outputs.size:
        targets = targets.reshape(*outputs.shape[:-1], 1) == np.arange(outputs.shape[-1])
    targets = targets.reshape(outputs.shape)
    wrong = ((targets > 0) & (outputs < _SATURATION)) | ((targets < 1) & (outputs > 1 - _SATURATION))
    return np.asarray(wrong.reshape(len(outputs), -1).any(axis=1))


class _Batch(NamedTuple):
    """What Keras computed for one batch."""

    outputs: Array
    regularisers: float
    # The samples whose loss can be compared, and the sum of that loss.
    comparable: Array
    loss: float


class _Comparison:
    """Compares a model with its file, which leaves out custom code and changes made after building."""

    def __init__(self, model: Any, file: Path, options: Mapping[str, Any]) -> None:
        self.model, self.file, self.options = model, file, options
        self.keras = _keras_of(model)
        self.has_one_output = len(model.outputs) == 1
        self.uses_compiled_loss = options.get("loss") is None and bool(getattr(model, "loss", None))
        self.batch_size = _BATCH_SIZE
        self.tolerance = 1e-4

    def check(self, land: Land, data: tuple[dict[str, Array], Array | None] | None) -> None:
        self.check_loss_is_stock()
        inputs, targets = self.fitting_samples(data) or (self.made_up_inputs(land), None)
        if not (self.uses_compiled_loss and self.has_one_output):
            targets = None
        batches = [
            self.run_keras(inputs, targets, slice(start, start + self.batch_size))
            for start in range(0, len(next(iter(inputs.values()))), self.batch_size)
        ]
        outputs = np.concatenate([batch.outputs for batch in batches])
        # A made-up sample may be all padding, for which an average over steps is not a number.
        finite = np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)
        if not finite.any():
            self.refuse("Keras's outputs are not finite")

        # With Keras's outputs as the targets, the squared error is that between the two.
        copy = self.open_copy(inputs, outputs, finite, loss="mse")
        self.check_trainable_weights(copy)
        result = copy.evaluate(progress=False)
        error, size = np.sqrt(result.data_loss), np.sqrt(np.mean(np.square(outputs[finite], dtype=float)))
        if not error <= self.tolerance * (size + 0.01):
            self.refuse(f"outputs of size {size:.3g} differ by {error:.3g}")
        if self.has_one_output and finite.all():
            self.require_close(
                "the regularisers", result.regularisers, np.mean([b.regularisers for b in batches])
            )

        comparable = np.concatenate([batch.comparable for batch in batches])
        if targets is not None and finite.all() and comparable.any():
            loss = self.open_copy(inputs, targets, comparable).evaluate(progress=False).data_loss
            self.require_close("the loss", loss, sum(batch.loss for batch in batches) / comparable.sum())

    def refuse(self, difference: str) -> NoReturn:
        raise InputError(
            f"the Keras model '{self.model.name}' differs from its saved file: {difference}. A file lacks "
            "custom functions, even with a stock name, and some changes to built layers. Rebuild the model "
            "from stock parts, or study the file as it is with model.save() and lossland.load()"
        )

    def require_close(self, what: str, ours: float, theirs: Any) -> None:
        if not abs(ours - theirs) <= 10 * self.tolerance * (abs(theirs) + 0.01):
            self.refuse(f"Keras gives {theirs:.6g} for {what}, and the file {ours:.6g}")

    def check_loss_is_stock(self) -> None:
        for loss in _leaves(self.model.loss) if self.uses_compiled_loss else []:
            if callable(loss) and loss.__module__.partition(".")[0] != self.keras.__name__:
                name = getattr(loss, "__name__", type(loss).__name__)
                raise InputError(
                    f"the loss {name} is custom code, which lossland cannot run. Give loss='cross-entropy', "
                    "'mse' or 'binary-cross-entropy' to study that loss instead"
                )

    def check_trainable_weights(self, copy: Land) -> None:
        """Names differ between Keras and its files, so weights are matched by their values."""
        live = {
            True: _contents(weight.numpy() for weight in self.model.trainable_weights),
            False: _contents(weight.numpy() for weight in self.model.non_trainable_weights),
        }
        parameters = copy.shapes
        for name, values in copy._tensors().items():
            remaining = live[name in parameters]
            remaining.subtract(content := _contents([values]))
            if remaining[next(iter(content))] < 0:
                self.refuse(f"Keras {'does not train' if name in parameters else 'trains'} '{name}'")

    def fitting_samples(
        self, data: tuple[dict[str, Array], Array | None] | None
    ) -> tuple[dict[str, Array], Array | None] | None:
        """The data in batches of equal size, or None if only lossland can fit it to the model's inputs."""
        if data is None:
            return None
        given, targets = data
        inputs = {}
        for tensor in self.model.inputs:
            values = next(iter(given.values())) if len(given) == 1 else given.get(tensor.name)
            if values is None or values.ndim != len(tensor.shape):
                return None
            if any(
                a not in (None, b) for a, b in zip(tuple(tensor.shape)[1:], values.shape[1:], strict=True)
            ):
                return None
            inputs[tensor.name] = values
        available = len(next(iter(inputs.values())))
        count = min(available, self.options.get("samples") or available)
        self.batch_size = min(count, _BATCH_SIZE)
        spread = np.arange(count) * available // count
        rows = np.resize(spread, count + -count % self.batch_size)
        return {name: values[rows] for name, values in inputs.items()}, None if targets is None else targets[
            rows
        ]

    def made_up_inputs(self, land: Land) -> dict[str, Array]:
        """Zeros and ones are valid as pixels, as token ids and as masks."""
        self.batch_size = _MADE_UP_SAMPLES
        shapes = {described.name: described.shape for described in land.info(progress=False).inputs}
        random = np.random.default_rng(0)
        inputs = {}
        for tensor in self.model.inputs:
            declared = [extent or 1 for extent in tuple(tensor.shape)[1:]]
            shape = (
                next(iter(shapes.values()))
                if len(self.model.inputs) == 1
                else shapes.get(tensor.name, declared)
            )
            inputs[tensor.name] = (random.random((_MADE_UP_SAMPLES, *shape)) < 0.75).astype("float32")
        return inputs

    def open_copy(self, inputs: Mapping[str, Array], targets: Array, rows: Array, **options: Any) -> Land:
        options["output"] = self.options.get("output")
        if not rows.all():
            inputs, targets = {name: values[rows] for name, values in inputs.items()}, targets[rows]
        return load(self.file, (inputs, targets), scale=1, fit_batch_size=self.batch_size, **options)

    def tensor(self, values: Array) -> Any:
        if hasattr(self.keras, "ops"):
            return self.keras.ops.convert_to_tensor(values)
        return importlib.import_module("tensorflow").constant(values)

    def array(self, tensor: Any) -> Array:
        return host_array(getattr(self.keras, "ops", self.keras.backend).cast(tensor, "float32"))

    def run_keras(self, inputs: Mapping[str, Array], targets: Array | None, rows: slice) -> _Batch:
        def arranged(nested: Any) -> Any:
            if isinstance(nested, Mapping):
                return {key: arranged(item) for key, item in nested.items()}
            if isinstance(nested, list | tuple):
                return [arranged(item) for item in nested]
            return self.tensor(inputs[nested.name][rows])

        x = arranged(getattr(self.model, "input", self.model.inputs[0]))
        results = self.model(x, training=False)
        chosen = self.chosen_output(results)
        self.allow_for_rounding(chosen)
        outputs = self.array(chosen)
        regularisers = sum(float(self.array(term).sum()) for term in self.model.losses)
        skipped = _Batch(outputs, regularisers, np.zeros(len(outputs), bool), 0.0)
        if targets is None or not self.keras_takes(outputs, targets[rows]):
            return skipped
        comparable = ~_is_saturated(outputs, targets[rows])
        # Keras has one loss, and takes one weight, for each position on the axes before the last.
        positions = np.ones(outputs.shape[: max(outputs.ndim - 1, 1)], "float32")
        weights = self.tensor(np.ascontiguousarray((positions.T * comparable).T))
        total = self.model.compute_loss(x, self.tensor(targets[rows]), results, weights)
        return _Batch(
            outputs, regularisers, comparable, (self.array(total).item() - regularisers) * len(outputs)
        )

    def keras_takes(self, outputs: Array, targets: Array) -> bool:
        """Keras insists on either labels or one-hot targets, where lossland takes both."""
        loss = _leaves(self.model.loss)[0]
        is_sparse = "sparse" in str(getattr(loss, "__name__", loss)).lower()
        shape = outputs.shape[:-1] if is_sparse else outputs.shape
        return shape in (targets.shape, (*targets.shape, 1)) or (*shape, 1) == targets.shape

    def chosen_output(self, results: Any) -> Any:
        if self.has_one_output:
            return _leaves(results)[0]
        names = sorted(results) if isinstance(results, Mapping) else list(self.model.output_names)
        asked = str(self.options.get("output") or 0)
        return _leaves(results)[names.index(asked) if asked in names else int(asked)]

    def allow_for_rounding(self, output: Any) -> None:
        """Accelerators multiply float32 with fewer bits, and mixed precision keeps fewer still."""
        if "cpu" not in str(getattr(output, "device", "cpu")).lower():
            self.tolerance = 1e-2
        if any("16" in str(layer.compute_dtype) for layer in self.model._flatten_layers()):
            self.tolerance = 5e-2
