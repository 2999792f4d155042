"""from_keras() gives the live model's loss, or refuses."""

import os

os.environ.setdefault("KERAS_BACKEND", "torch")

import keras  # noqa: E402
import lossland  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402
from keras import layers  # noqa: E402

X = np.random.default_rng(0).normal(size=(300, 4)).astype("float32")
LABELS = np.arange(300) % 3


def classifier(loss="sparse_categorical_crossentropy", activation="tanh"):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((4,)), layers.Dense(5, activation, name="hidden"), layers.Dense(3, "softmax")]
    )
    model.compile(loss=loss)
    return model


def keras_loss(model, x=X, y=LABELS):
    return pytest.approx(model.evaluate(x, y, batch_size=len(y), verbose=0), rel=1e-5)


def test_from_logits_after_a_softmax_follows_the_live_backend():
    model = classifier(keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    assert lossland.from_keras(model, (X, LABELS)).loss() == keras_loss(model)


def test_a_loss_that_keras_clips_is_no_difference():
    model = classifier()
    model.layers[-1].kernel.assign(model.layers[-1].kernel * 40)
    hidden, weights = np.tanh(X @ model.get_weights()[0]), model.get_weights()[2].astype(float)
    logits = hidden @ weights
    exact = np.mean(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(X)), LABELS])
    assert lossland.from_keras(model, (X, LABELS)).loss() == pytest.approx(exact, rel=1e-5)


def test_data_in_forms_that_only_lossland_takes(tmp_path):
    model = classifier()
    np.savez(tmp_path / "data.npz", inputs=X, targets=LABELS)
    for data in (tmp_path / "data.npz", (X, np.eye(3)[LABELS]), (X.reshape(-1, 4, 1), LABELS)):
        assert lossland.from_keras(model, data).loss() == keras_loss(model)


def test_one_of_several_outputs():
    inputs = {"left": keras.Input((4,), name="left"), "right": keras.Input((4,), name="right")}
    joined = layers.Add()(list(inputs.values()))
    model = keras.Model(
        inputs, {"z": layers.Dense(1, name="z")(joined), "a": layers.Dense(2, name="a")(joined)}
    )
    model.compile(loss={"z": "mse", "a": "mse"})
    data = {"left": X, "right": 2 * X}
    expected = np.mean((model.predict(data, verbose=0)["z"] - X[:, :1]) ** 2)
    assert lossland.from_keras(model, (data, X[:, :1]), output="z").loss() == pytest.approx(
        expected, rel=1e-5
    )


def test_mixed_precision_is_no_difference():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3, dtype="mixed_bfloat16")])
    model.compile(loss="mse")
    kernel, bias = model.get_weights()
    expected = np.mean((X @ kernel + bias - X[:, :3]) ** 2)
    assert lossland.from_keras(model, (X, X[:, :3])).loss() == pytest.approx(expected, rel=1e-5)


def test_an_average_of_softmaxes_holds_probabilities():
    x = keras.Input((4,))
    model = keras.Model(x, layers.Average()([layers.Dense(3, "softmax")(x) for _ in range(2)]))
    for from_logits in (False, True):
        model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=from_logits))
        assert lossland.from_keras(model, (X, LABELS)).loss() == keras_loss(model)


def test_a_label_for_each_step():
    model = keras.Sequential([keras.Input((4,)), layers.Embedding(2, 3), layers.Dense(2, "softmax")])
    model.compile(loss="sparse_categorical_crossentropy")
    ids, labels = (X > 0).astype("int32"), (X > 1).astype("int32")
    assert lossland.from_keras(model, (ids, labels)).loss() == keras_loss(model, ids, labels)


def test_a_softmax_of_one_unit_is_refused_where_it_is_constant():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, "softmax")])
    model.compile(loss="binary_crossentropy")
    if keras.backend.backend() == "tensorflow":
        assert lossland.from_keras(model, (X, LABELS % 2)).loss() == keras_loss(model, X, LABELS % 2)
    else:
        with pytest.raises(lossland.InputError, match="single unit"):
            lossland.from_keras(model, (X, LABELS % 2))


def replace_call(model):
    """Changes only the last sample's outputs."""
    layer, call = model.get_layer("hidden"), model.get_layer("hidden").call
    layer.call = lambda x, **_: call(x) + keras.ops.cast(x[:, :1] == X[-1, 0], "float32")


def freeze_variable(model):
    model.get_layer("hidden").kernel.trainable = False


def regularise_late(model):
    model.get_layer("hidden").kernel_regularizer = keras.regularizers.L2(0.1)


def replace_loss(model):
    compute_loss = model.compute_loss
    model.compute_loss = lambda *arguments, **options: 2 * compute_loss(*arguments, **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (replace_call, "outputs of size"),
        (freeze_variable, "does not train 'hidden/kernel'"),
        (regularise_late, "for the regularisers"),
        (replace_loss, "for the loss"),
    ],
)
def test_what_the_file_lacks_is_refused(change, cause):
    model = classifier()
    change(model)
    with pytest.raises(lossland.InputError, match=cause):
        lossland.from_keras(model, (X, LABELS))


def test_custom_functions_with_stock_names_are_refused():
    def relu(x):
        return 2 * x

    def sparse_categorical_crossentropy(targets, outputs):
        return 2 * keras.losses.sparse_categorical_crossentropy(targets, outputs)

    for model in (classifier(activation=relu), classifier(sparse_categorical_crossentropy)):
        with pytest.raises(lossland.InputError, match="custom"):
            lossland.from_keras(model, (X, LABELS))
