"""What a live model's loss, batches, derivatives and checkpoints mean."""

import copy
from functools import partial

import lossland
import numpy as np
import pytest
import torch
from lossland._torch import engine as torch_engine
from test_torch import dense, dense_hessian
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::lossland.NotConvergedWarning")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def errors(monkeypatch):
    """Gives the errors of the curvature operators that the torch engine has made."""
    made, curvature = [], torch_engine.TorchObjective.curvature

    def recorded(*arguments):
        made.append(curvature(*arguments))
        return made[-1]

    monkeypatch.setattr(torch_engine.TorchObjective, "curvature", recorded)
    return lambda: [operator.error for operator in made]


class Net(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


def around(middle):
    return Net(lambda net, x: net.b(middle(net, net.a(x))), a=nn.Linear(3, 4), b=nn.Linear(4, 3))


def labelled(count=20):
    return torch.randn(count, 3), torch.randint(3, (count,))


def hessian_of(model, x, y):
    return dense_hessian(copy.deepcopy(model).double(), lambda f: F.cross_entropy(f(x.double()), y))[1]


class CutSine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = torch.from_numpy(np.cos(x.detach().numpy()))
        return x.sin()

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.slope


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (lambda z: z.sigmoid()[:, 0], 40),
        (lambda z: z.sigmoid().mean(1), 40 + np.log(2)),
        (lambda z: z.softmax(1)[:, 1], 200),
        (lambda z: torch.cat([1 - z[:, :1].sigmoid(), z[:, :1].sigmoid()], 1), 40),
    ],
)
def test_probabilities_that_round_to_one_keep_their_loss(engine, head, expected):
    model = Net(lambda net, x: head(net.layer(x)), layer=nn.Linear(2, 2, bias=False))
    nn.init.eye_(model.layer.weight)
    data = torch.tensor([[40.0, 240.0]] * 3), torch.zeros(3, dtype=torch.long)
    assert lossland.from_torch(model, data, engine=engine).loss() == pytest.approx(expected)


def test_a_class_axis_that_nothing_shows_is_refused():
    model = Net(lambda net, x: x * net.norm.weight[0], norm=nn.LayerNorm(1))
    data = torch.randn(5, 3, 3), torch.randint(3, (5, 3))
    with pytest.raises(lossland.InputError, match="class axis is ambiguous"):
        lossland.from_torch(model, data)
    land = lossland.from_torch(model, data, loss=nn.CrossEntropyLoss(), engine="torch")
    assert land.loss() == pytest.approx(F.cross_entropy(*data).item())


def test_an_export_is_compared_on_every_sample_and_at_other_weights():
    x, y = labelled(300)
    x[:, 0], x[137, 0] = 0, 1
    model = Net(lambda net, x: torch.where(x[:, :1] > 0, net.a(x).detach(), net.a(x)), a=nn.Linear(3, 3))
    assert "gradient" in lossland.from_torch(model, (x, y)).engine_note
    model = around(lambda net, h: h.detach())
    nn.init.zeros_(model.b.weight)
    assert "nearby weights" in lossland.from_torch(model, (x, y)).engine_note


class Graphs:
    def __init__(self, x, y):
        self.x, self.y = x, y


@pytest.mark.parametrize(
    "loss",
    [
        F.cross_entropy,
        partial(F.cross_entropy, reduction="sum"),
        lambda output, y: F.cross_entropy(output, y, reduction="sum") / len(y),
        lambda output, y: F.cross_entropy(output, y, reduction="none")[y > 0].mean(),
    ],
)
def test_batches_that_cannot_be_cut_weigh_by_the_loss(loss):
    model, (x, y) = Net(lambda net, graphs: net.a(graphs.x), a=nn.Linear(3, 3)), labelled()
    batches = [Graphs(x[:15], y[:15]), Graphs(x[15:], y[15:])]
    land = lossland.from_torch(model, batches, loss=lambda output, graphs: loss(output, graphs.y))
    assert land.loss() == pytest.approx(loss(model.a(x), y).item())
    with pytest.raises(lossland.InputError, match="unknown what these batches weigh"):
        lossland.from_torch(model, batches, loss=lambda output, graphs: output.sum() * 0.1)


def test_a_loss_that_compares_samples():
    def contrastive(output, _):
        return F.cross_entropy(output @ output.T, torch.arange(len(output)))

    model, (x, y) = nn.Linear(3, 3), labelled()
    whole = lossland.from_torch(model, (x, y), loss=contrastive, batch_size=8)
    assert whole.loss() == pytest.approx(contrastive(model(x), y).item())
    given = lossland.from_torch(model, [(x[:15], y[:15]), (x[15:], y[15:])], loss=contrastive)
    parts = [contrastive(model(part), y).item() for part in (x[:15], x[15:])]
    assert given.loss() == pytest.approx(np.average(parts, weights=[15, 5]))
    with pytest.raises(lossland.InputError, match="batch_size=2000"):
        lossland.from_torch(
            nn.Linear(3000, 2), (torch.randn(2000, 3000), torch.zeros(2000)), loss=contrastive
        )


def test_a_closure_that_broadcasts_is_refused_and_a_pairwise_loss_is_not():
    model, x, y = nn.Linear(3, 1), torch.randn(9, 3), torch.randn(9)
    with pytest.raises(lossland.InputError, match=r"broadcasts outputs of shape \[9, 1\] against \[9\]"):
        lossland.from_torch(model, closure=lambda: (model(x) - y).square().mean())

    def ranking(output, target):
        return F.softplus((output[:, 0] - output) * (target[:, None] - target)).mean()

    assert lossland.from_torch(model, (x, y), loss=ranking).loss() == pytest.approx(
        ranking(model(x), y).item()
    )


def test_kinks_raise_no_false_alarm(errors):
    layers = [nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(512, 3)]
    nn.init.zeros_(layers[0].bias)
    images = torch.randn(64, 1, 16, 16) * (torch.arange(16) > 5)
    land = lossland.from_torch(nn.Sequential(*layers), (images, torch.randint(3, (64,))), engine="torch")
    land.hessian() @ land.point
    assert errors() == [0]


@pytest.mark.parametrize("matrix", ["hessian", "gauss-newton", "empirical-fisher"])
def test_differences_replace_a_cut_derivative_even_on_a_kink(matrix, errors):
    class Opaque(CutSine):
        backward = staticmethod(torch.autograd.function.once_differentiable(CutSine.backward))

    model, (x, y) = around(lambda net, h: h.relu().sin()), labelled()
    nn.init.zeros_(model.a.bias)
    x[:3] = 0
    expected = dense(lossland.from_torch(copy.deepcopy(model).double(), (x, y), engine="torch"), matrix)
    model.function = lambda net, x: net.b(Opaque.apply(net.a(x).relu()))
    land = lossland.from_torch(model, (x, y), engine="torch", batch_size=12)
    np.testing.assert_allclose(dense(land, matrix), expected, atol=1e-6)
    assert errors()[0] == 0 and 0 < errors()[1] < 1e-4


def test_a_branch_that_only_a_late_batch_takes_is_checked():
    model, (x, y) = around(lambda net, h: h.sin()), labelled()
    expected = hessian_of(model, x, y)
    model.function = lambda net, x: net.b((CutSine.apply if len(x) < 12 else torch.sin)(net.a(x)))
    land = lossland.from_torch(model, [(x[:15], y[:15]), (x[15:], y[15:])])
    np.testing.assert_allclose(dense(land), expected, atol=1e-6)


@pytest.mark.parametrize("sine", [torch.sin, CutSine.apply])
def test_what_the_model_detaches_is_constant(sine):
    model, (x, y) = around(lambda net, h: h.sin() + h.tanh().detach()), labelled()
    expected = hessian_of(model, x, y)
    model.function = lambda net, x: net.b(sine(net.a(x)) + net.a(x).tanh().detach())
    np.testing.assert_allclose(dense(lossland.from_torch(model, (x, y), engine="torch")), expected, atol=1e-6)


def test_a_kink_that_differences_cannot_cross_is_refused():
    model = nn.Linear(3, 2)
    nn.init.zeros_(model.bias)
    land = lossland.from_torch(model, closure=lambda: CutSine.apply(model.weight).sum() + model.bias.norm())
    with pytest.raises(lossland.InputError, match="kink"):
        land.spectrum(top=1)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_and_compiling_change_nothing(reentrant, errors):
    model, (x, y) = around(lambda net, h: h.tanh()), labelled()
    expected = hessian_of(model, x, y)
    tanh = torch.compile(lambda h: h.tanh(), backend="aot_eager")
    model.function = lambda net, x: checkpoint(net.b, tanh(net.a(x)), use_reentrant=reentrant)
    model.a.compile(backend="aot_eager")
    np.testing.assert_allclose(dense(lossland.from_torch(model, (x, y), engine="torch")), expected, atol=1e-6)
    assert errors() == [0]
    assert type(checkpoint(torch.sin, x.requires_grad_(), use_reentrant=True).grad_fn).__name__.startswith(
        "Ch"
    )


def test_lower_precisions_are_off_while_computing_and_restored():
    def settings():
        return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32

    seen = set()
    model = around(lambda net, h: seen.add((*settings(), h.dtype)) or h)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16):
            lossland.from_torch(model, labelled(), engine="torch").evaluate()
            assert (*settings(), torch.is_autocast_enabled("cpu")) == ("medium", True, True)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {("highest", False, torch.float32)}


def test_an_error_of_pytorch_is_explained():
    with pytest.raises(lossland.InputError, match="(?s)cannot be multiplied.*last item") as caught:
        lossland.from_torch(nn.Linear(5, 3), labelled())
    assert isinstance(caught.value.__cause__, RuntimeError)
    with pytest.raises(lossland.InputError, match="no values yet"):
        lossland.from_torch(nn.LazyLinear(3), labelled())


@pytest.mark.parametrize(
    ("middle", "engine"),
    [
        (lambda net, h: F.dropout(h, 0.5, net.training), "native"),
        (lambda net, h: F.dropout(h, 0.5, net.training, inplace=True), "native"),
        (lambda net, h: F.dropout1d(h[..., None], 0.5, net.training)[..., 0], "torch"),
        (lambda net, h: h * F.dropout(torch.ones(len(h), 4), 0.5, net.training), "torch"),
    ],
)
def test_training_applies_every_dropout(middle, engine):
    model, x = around(middle), torch.randn(4000, 3)
    model.b.weight.data *= 5
    y = model.eval()(x).detach()
    land = lossland.from_torch(model, (x, y), loss="mse")
    trained = land.train(epochs=1, batch_size=0)
    assert (land.engine, trained.engine, land.loss()) == ("native", engine, pytest.approx(0, abs=1e-10))
    assert trained.epoch_loss[0] == pytest.approx(F.mse_loss(model.train()(x), y).item(), rel=0.15)
    assert land.at(trained).loss() == pytest.approx(trained.loss, rel=1e-4)


def test_state_dicts_with_ties_and_without_some_buffers():
    model = Net(lambda net, x: net.b(net.norm(net.a(x))) * net.gain, a=nn.Linear(3, 3), b=nn.Linear(3, 3))
    model.b.weight, model.norm = model.a.weight, nn.BatchNorm1d(3)
    model.register_buffer("gain", torch.rand(3), persistent=False)
    (x, y), other = labelled(), copy.deepcopy(model).eval()
    for tensor in other.state_dict().values():
        tensor += 1
    state, land = other.state_dict(), lossland.from_torch(model, (x, y), engine="torch")
    expected = pytest.approx(F.cross_entropy(other(x), y).item())
    for left_out in ("a.weight", "b.weight", "norm.num_batches_tracked"):
        assert land.at({key: value for key, value in state.items() if key != left_out}).loss() == expected
    assert land.at({f"model._orig_mod.{key}": value for key, value in state.items()}).loss() == expected
    with pytest.raises(lossland.InputError, match="tied"):
        land.at(state | {"b.weight": torch.zeros(3, 3)})
    with pytest.raises(lossland.InputError, match="norm.running_mean"):
        land.at(dict(other.named_parameters()))


def test_a_saved_adapter(tmp_path):
    import peft

    config = peft.LoraConfig(r=2, target_modules=["a"], modules_to_save=["b"], init_lora_weights=False)
    model, (x, y) = peft.get_peft_model(around(lambda net, h: h.tanh()), config), labelled()
    land = lossland.from_torch(model, (x, y), engine="torch")
    for tensor in model.parameters():
        tensor.data += tensor.requires_grad * torch.randn_like(tensor)
    model.save_pretrained(tmp_path)
    for weights in (tmp_path / "adapter_model.safetensors", peft.get_peft_model_state_dict(model)):
        assert land.at(weights).loss() == pytest.approx(F.cross_entropy(model(x), y).item())


def test_an_unknown_standard_error_is_nan():
    model, (x, _) = nn.Linear(3, 3), labelled()
    assert np.isnan(lossland.from_torch(model, (x, x), loss=nn.L1Loss()).evaluate().standard_error)
    assert lossland.from_torch(model, (x, x), loss=nn.L1Loss(), batch_size=4).evaluate().standard_error > 0


def test_none_in_a_pytree_is_a_part_without_weights():
    def gradient(w):
        assert w["bias"] is None and w["layers"][1] is None
        return {"bias": None, "layers": [2 * w["layers"][0], None]}

    point = {"bias": None, "layers": [np.array([1.0, 2.0]), None]}
    land = lossland.from_functions(lambda w: w["layers"][0] @ w["layers"][0], gradient, None, point)
    assert (land.loss(), land.gradient()["layers.0"].tolist()) == (5, [2, 4])


@pytest.mark.filterwarnings("ignore:.*jit")
@pytest.mark.parametrize("mode", ["batch", "recompute"])
def test_batch_norm_in_a_scripted_module(mode):
    model, data = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)), labelled()
    plain, scripted = (
        lossland.from_torch(each, data, engine="torch", batch_norm=mode, batch_norm_size=8).loss()
        for each in (model, torch.jit._script.script(model))
    )
    assert scripted == pytest.approx(plain, rel=1e-5)
    assert scripted != pytest.approx(F.cross_entropy(model.eval()(data[0]), data[1]).item(), rel=1e-3)


def test_batch_norm_mixes_uneven_batches_that_are_sorted():
    model, (x, y) = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)), labelled()
    x[:7] += 5
    uneven, whole = (
        lossland.from_torch(model, data, batch_norm="batch", batch_norm_size=10)
        for data in ([(x[:7], y[:7]), (x[7:], y[7:])], (x, y))
    )
    assert (uneven.engine, whole.engine) == ("torch", "native")
    assert uneven.loss() == pytest.approx(whole.loss(), rel=1e-5)


def test_a_loss_without_curvature_needs_no_differences(errors):
    land = lossland.from_torch(nn.Linear(3, 3), (torch.randn(9, 3), torch.randn(9, 3)), loss=nn.L1Loss())
    assert not dense(land).any() and errors() == [0]


def test_differences_through_code_that_rounds_to_float32(errors):
    class Rounding(CutSine):
        @staticmethod
        def forward(ctx, x):
            angles = x.detach().numpy().astype(np.float32)
            ctx.slope = torch.from_numpy(np.cos(angles))
            return torch.from_numpy(np.sin(angles))

    model, (x, y) = around(lambda net, h: h.sin()), labelled()
    expected = hessian_of(model, x, y)
    model.function = lambda net, x: net.b(Rounding.apply(net.a(x)))
    found = dense(lossland.from_torch(model, (x, y), engine="torch"))
    assert np.abs(found - expected).max() < errors()[0] * np.linalg.norm(expected, 2) < 0.01


def test_a_model_that_uses_its_batch_size_gets_all_samples():
    model, (x, y) = around(lambda net, h: h * len(h)), labelled()
    for size in (2, 256):
        land = lossland.from_torch(model, (x, y), batch_size=size)
        assert (land.engine, land.loss()) == ("torch", pytest.approx(F.cross_entropy(model(x), y).item()))


def test_the_report_says_when_differences_were_used():
    exact, cut = (
        lossland.from_torch(around(lambda net, h, sine=sine: sine(h)), labelled(), engine="torch").spectrum(
            top=1
        )
        for sine in (torch.sin, CutSine.apply)
    )
    assert "differences" not in exact.summary and "central differences" in cut.summary
    assert cut.converged and cut.top_residual[0] >= cut.product_error * cut.top[0] > 0
