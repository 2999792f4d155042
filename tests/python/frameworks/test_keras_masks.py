"""Random networks with masks, frozen parts and regularisers, against the installed Keras and its backend.

To check another version of Keras, put it on PYTHONPATH and choose a backend with KERAS_BACKEND.
"""

import importlib
import os
import zipfile

os.environ.setdefault("KERAS_BACKEND", "torch")

import keras  # noqa: E402
import lossland  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402
from keras import layers  # noqa: E402

OPS = keras.ops if hasattr(keras, "ops") else importlib.import_module("tensorflow")
DRAWS = int(os.environ.get("LOSSLAND_KERAS_DRAWS", 40))
STEPS, WIDTH = 5, 2
IDS = {
    "a": np.array([[3, 1, 6, 0, 0], [0, 0, 4, 4, 5], [2, 0, 3, 0, 1]], "int32"),
    "b": np.array([[1, 2, 0, 0, 0], [0, 5, 1, 0, 0], [0, 0, 2, 6, 4]], "int32"),
}
pytestmark = pytest.mark.filterwarnings("ignore")


class Network:
    """Grows a graph of sequences, in which any tensor may be used again."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.recipe = []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def common(self):
        options = self.pick({}, {}, {"trainable": False}, {"activity_regularizer": "l2"})
        self.recipe.append(options)
        return options

    def cell(self, **options):
        return self.pick(layers.SimpleRNN, layers.GRU, layers.LSTM)(WIDTH, **options, **self.common())

    def recurrent(self, x, y):
        return self.cell(return_sequences=True, go_backwards=self.pick(False, False, True))(x)

    def decoder(self, x, y):
        state = layers.GlobalAveragePooling1D()(y)
        mask = self.pick({}, {"mask": self.explicit_mask})
        return layers.GRU(WIDTH, return_sequences=True)(x, initial_state=state, **self.available(mask))

    def bidirectional(self, x, y):
        state = layers.GlobalMaxPooling1D()(y)
        inner = layers.SimpleRNN(WIDTH, return_sequences=True, **self.common())
        return layers.Bidirectional(inner, merge_mode="sum")(
            x, **self.pick({}, {"initial_state": [state, state]})
        )

    def each_step(self, x, y):
        inner = self.pick(layers.Dense(WIDTH), layers.BatchNormalization())
        return layers.TimeDistributed(inner, trainable=self.pick(True, False))(x)

    def attention(self, x, y):
        layer = layers.MultiHeadAttention(2, 2, dropout=self.pick(0.0, 1e-9))
        scores = self.pick(False, False, True)
        result = layer(
            x, self.pick(x, y), use_causal_mask=self.pick(False, True), return_attention_scores=scores
        )
        return result[0] if scores else result

    def single_head(self, x, y):
        return self.pick(layers.Attention, layers.AdditiveAttention)()(
            [x, y], use_causal_mask=self.pick(False, True)
        )

    def merge(self, x, y):
        kind = self.pick(layers.Add, layers.Average, layers.Multiply, layers.Maximum, layers.Minimum)
        self.recipe.append(kind.__name__)
        return kind()([x, y] + self.pick([], [layers.Dense(WIDTH)(x)]))

    def joined(self, x, y):
        return layers.Dense(WIDTH)(layers.Concatenate()([x, y]))

    def simple(self, x, y):
        layer = self.pick(
            lambda: layers.Dense(WIDTH, "tanh", kernel_regularizer="l1", **self.common()),
            lambda: layers.Conv1D(WIDTH, 1),
            lambda: layers.Rescaling(0.5),
            lambda: layers.Normalization(mean=0.5, variance=2.0, axis=None),
            lambda: layers.Activation("linear"),
            lambda: layers.Dropout(1e-9),
            lambda: layers.ActivityRegularization(l1=0.01),
            layers.Identity,
            layers.LayerNormalization,
            layers.BatchNormalization,
        )()
        self.recipe.append(type(layer).__name__)
        return layer(x)

    def nested(self, x, y):
        inner = keras.Input((STEPS, WIDTH))
        last = layers.Dense(WIDTH, bias_regularizer="l2")
        model = keras.Model(inner, last(self.step([inner], nested=True)))
        model.trainable = self.pick(True, False)
        last.trainable = True
        return model(x, **self.pick({}, {"training": False}))

    def available(self, arguments):
        return {} if self.in_nested else arguments

    def step(self, tensors, nested=False):
        self.in_nested = nested
        kinds = [
            self.recurrent,
            self.decoder,
            self.bidirectional,
            self.each_step,
            self.single_head,
            self.joined,
        ]
        kinds += [self.attention, self.merge, self.simple, self.simple] * 2 + [self.nested] * (
            0 if nested else 2
        )
        kind = self.pick(*kinds)
        self.recipe.append(kind.__name__)
        return kind(self.pick(*tensors[-2:]), self.pick(*tensors))

    def build(self):
        ids = [keras.Input((STEPS,), dtype="int32", name=name) for name in IDS]
        self.explicit_mask = OPS.not_equal(ids[0], 0)
        tensors = [layers.Embedding(7, WIDTH, mask_zero=True)(x) for x in ids]
        for _ in range(self.random.integers(2, 6)):
            tensors.append(self.step(tensors))
        # An average shows which mask a tensor has, and flattening shows its padded steps.
        ends = [layers.GlobalAveragePooling1D()(x) for x in tensors] + [layers.Flatten()(x) for x in tensors]
        model = keras.Model(ids, layers.Concatenate()([ends[i] for i in self.random.permutation(len(ends))]))
        for weight in model.weights:
            if "float" in str(weight.dtype):
                values = self.random.normal(size=weight.shape) * 0.7
                weight.assign(
                    (np.abs(values) + 0.3 if "variance" in weight.name else values).astype("float32")
                )
        return model


def as_array(tensor):
    return np.asarray(tensor.detach() if hasattr(tensor, "detach") else tensor)


def keras_loss(model, training):
    outputs = as_array(model(list(IDS.values()), training=training))
    return outputs, sum(float(as_array(term)) for term in model.losses)


def test_random_networks_are_right_or_refused(tmp_path):
    compared, refused, wrong = 0, [], []
    for seed in range(DRAWS):
        network, file = Network(seed), tmp_path / f"{seed}.keras"
        try:
            model = network.build()
            outputs, regularisers = keras_loss(model, training=False)
        except Exception:
            # Some versions of Keras cannot run some of these networks.
            continue
        if not np.isfinite(outputs).all():
            continue
        model.save(file)
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr("backend.txt", keras.backend.backend())
        in_training, _ = keras_loss(model, training=True)
        try:
            options = {"loss": "mse", "fit_batch_size": len(outputs)}
            stored = lossland.load(file, (IDS, outputs), **options).evaluate(progress=False)
            batch = lossland.load(file, (IDS, in_training), batch_norm="batch", **options).evaluate(
                progress=False
            )
        except lossland.InputError as error:
            refused.append(f"{seed}: {error}")
            continue
        compared += 1
        # Attention takes the mask off the input of a Dropout before it, but only outside training.
        steps = set(map(str, network.recipe))
        agreement = {
            "outputs": stored.data_loss < 1e-9,
            "outputs in training": batch.data_loss < 1e-8 or {"Dropout", "attention"} <= steps,
            "regularisers": stored.regularisers == pytest.approx(regularisers, rel=1e-4),
            "parameters": stored.parameters == sum(np.prod(tuple(w.shape)) for w in model.trainable_weights),
        }
        wrong += [f"{seed}: {what} of {network.recipe}" for what, agrees in agreement.items() if not agrees]
    print(
        f"Keras {keras.__version__}: {compared} compared, {len(refused)} refused", *refused, *wrong, sep="\n"
    )
    assert not wrong
    assert compared >= DRAWS / 2
