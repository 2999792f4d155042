"""Both engines against each other, against dense Hessians and against curvlinops."""

import copy
import itertools
import sys

import lossland
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.filterwarnings("ignore::lossland.NotConvergedWarning")


class Tied(nn.Module):
    """Attention, a tied output layer, a frozen layer and an unused one."""

    def __init__(self):
        super().__init__()
        self.embedding, self.unused = nn.Embedding(7, 4), nn.Linear(2, 2)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.norm, self.frozen = nn.LayerNorm(4), nn.Linear(4, 4).requires_grad_(False)
        self.head = nn.Linear(4, 7, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        x = self.embedding(ids)
        x = x + self.attention(x, x, x, need_weights=False)[0]
        return self.head(self.frozen(self.norm(x)).tanh())


def convolutional():
    layers = [nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Flatten(), nn.Dropout(), nn.Linear(12, 3)]
    model, x = nn.Sequential(*layers).double(), torch.randn(23, 2, 4, 4, dtype=torch.float64)
    model(2 * x + 1)
    return model, x, torch.randint(3, (23,))


def attending():
    targets = torch.randint(7, (23, 5))
    targets[:9, 2:] = -100
    return Tied().double(), torch.randint(7, (23, 5)), targets


def regression():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)).double()
    return model, torch.randn(23, 3, dtype=torch.float64), torch.randn(23, 2, dtype=torch.float64)


def cross_entropy(output, target):
    return functional.cross_entropy(output.flatten(0, -2), target.flatten())


def dense_hessian(model, loss_of):
    """loss_of(forward), by the trainable parameters."""
    named = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}

    def loss(flat):
        parts = flat.split([tensor.numel() for tensor in named.values()])
        tensors = {name: part.view_as(named[name]) for name, part in zip(named, parts, strict=True)}
        return loss_of(lambda *inputs: torch.func.functional_call(model, tensors, inputs))

    point = nn.utils.parameters_to_vector(named.values()).detach()
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        return loss(point.requires_grad_()).item(), torch.autograd.functional.hessian(loss, point).numpy()


def dense(land, matrix="hessian"):
    return land.hessian(matrix) @ np.eye(len(land.point))


def fingerprint(model):
    tensors = [*model.parameters(), *model.buffers()]
    values = [
        (id(t), t.tolist(), t.requires_grad, None if t.grad is None else t.grad.tolist()) for t in tensors
    ]
    return values, [layer.training for layer in model.modules()], torch.get_rng_state().tolist()


@pytest.fixture(scope="module", params=[convolutional, attending])
def case(request):
    torch.manual_seed(0)
    model, x, y = request.param()
    loader = DataLoader(TensorDataset(x, y), batch_size=10)
    lands = [lossland.from_torch(model, loader, engine=e, test_data=(x[:5], y[:5])) for e in (None, "torch")]
    assert [land.engine for land in lands] == ["native", "torch"], lands[0].engine_note
    return model, x, y, lands


def test_both_engines_give_the_dense_hessian(case):
    model, x, y, lands = case
    loss, hessian = dense_hessian(copy.deepcopy(model).eval(), lambda forward: cross_entropy(forward(x), y))
    for land in lands:
        assert list(land.shapes) == [name for name, p in model.named_parameters() if p.requires_grad]
        assert land.loss() == pytest.approx(loss, rel=1e-7)
        np.testing.assert_allclose(dense(land), hessian, atol=1e-7)
        result = land.spectrum(top=3, bottom=1)
        assert result.engine == land.engine
        np.testing.assert_allclose(result.top, np.linalg.eigvalsh(hessian)[:-4:-1], rtol=1e-6)


@pytest.mark.parametrize(
    ("command", "keywords", "keys"),
    [
        ("evaluate", {"weight_decay": 0.1}, "loss accuracy gradient_norm standard_error test_loss"),
        ("evaluate", {"batch_norm": "batch", "batch_norm_size": 11}, "loss gradient_norm test_loss"),
        ("evaluate", {"batch_norm": "recompute", "batch_norm_size": 9}, "loss gradient_norm"),
        ("slice", {"x": 3, "y": 3, "samples": 11}, "loss"),
        ("slice", {"x": 3, "ignore": "none"}, "loss"),
        ("spectrum", {"matrix": "gauss-newton", "only": "*weight"}, "top"),
        ("spectrum", {"matrix": "empirical-fisher"}, "top"),
        ("spectrum", {"batch_norm": "batch", "weight_decay": 0.3}, "top bottom"),
    ],
)
def test_the_engines_agree(case, command, keywords, keys):
    native, other = (getattr(land, command)(**keywords) for land in case[3])
    for key in keys.split():
        np.testing.assert_allclose(native[key], other[key], rtol=1e-6, err_msg=key)


def test_other_weights(case, tmp_path):
    model, x, y, lands = case
    other = copy.deepcopy(model).eval()
    for tensor in other.state_dict().values():
        tensor.mul_(0.9 if tensor.is_floating_point() else 1)
    torch.save({"epoch": 3, "state_dict": nn.DataParallel(other).state_dict()}, tmp_path / "step-2.pt")
    torch.save(model.state_dict(), tmp_path / "step-1.pt")
    expected = cross_entropy(other(x), y).item()
    for land in lands:
        for weights in (other, other.state_dict(), tmp_path / "step-2.pt"):
            assert land.at(weights).loss() == pytest.approx(expected, rel=1e-7)
        series = land.evaluate(trajectory=tmp_path)
        assert (series.step.tolist(), series.loss) == ([1, 2], pytest.approx([land.loss(), expected]))
        with pytest.raises(lossland.InputError, match="missing"):
            land.at(dict(list(other.state_dict().items())[:1]))


def test_every_command_runs_and_leaves_the_model_alone(case, tmp_path):
    model, x, y, lands = case
    with torch.random.fork_rng():
        cross_entropy(model(x), y).backward()
    before = fingerprint(model)
    for land in lands:
        trained = land.train(epochs=3, batch_size=8, lr=0.02)
        assert (
            land.at(lossland.open_report(trained.save(tmp_path / f"{land.engine}.h5"))).loss()
            == trained.loss
            < land.loss()
        )
        assert land.info().parameters == len(land.point)
        assert land.classify().verdict == "not-critical"
        assert land.sharpness().worst > 0
        assert land.optimize(steps=3, grid=3).runs
        assert len(land.dimension(dims=4, seeds=1, epochs=2, reinitialize=True).scores) == 2
        assert land.analyze(plan=["evaluate", "slice:x=3,y=3"]).slice.loss.shape == (3, 3)
    assert fingerprint(model) == before


def test_an_error_leaves_the_model_alone():
    model, x, y = convolutional()
    calls = []

    def loss(output, target):
        calls.append(None)
        if len(calls) > 5:
            raise KeyboardInterrupt
        return cross_entropy(output, target)

    model[2].eval()
    before = fingerprint(model)
    with pytest.raises(KeyboardInterrupt):
        lossland.from_torch(model, (x, y), loss=loss).slice(batch_norm="batch")
    assert fingerprint(model) == before


def test_the_objective_is_one_fixed_function():
    model, x, y = regression()

    class Augmented(TensorDataset):
        def __getitem__(self, i):
            return x[i] + torch.randn(3), y[i]

    land = lossland.from_torch(model, DataLoader(Augmented(x, y), 4, shuffle=True), engine="torch")
    loss = land.loss()
    nn.init.zeros_(model[0].weight)
    with torch.inference_mode():
        assert land.evaluate(seed=1).loss == land.slice(x=3).loss[0, 1] == loss


@pytest.mark.parametrize(
    "loss", [functional.smooth_l1_loss, nn.MSELoss(), nn.CrossEntropyLoss(torch.tensor([1, 5.0]).double())]
)
def test_uneven_batches_of_any_loss(loss):
    model, x, y = regression()
    y = y.argmax(1) if isinstance(loss, nn.CrossEntropyLoss) else y
    land = lossland.from_torch(model, [(x[:3], y[:3]), (x[3:], y[3:])], loss=loss)
    expected, hessian = dense_hessian(model, lambda forward: loss(forward(x), y))
    assert (land.engine, land.loss()) == ("torch", pytest.approx(expected))
    np.testing.assert_allclose(dense(land), hessian, atol=1e-12)


def test_a_final_softmax_is_folded():
    model, x, y = regression()
    land = lossland.from_torch(nn.Sequential(model, nn.Softmax(1)), (x, y.argmax(1)), engine="torch")
    assert land.loss() == pytest.approx(cross_entropy(model(x), y.argmax(1)).item())


def test_classes_stored_as_floats_are_not_taken_for_values():
    layer, x, one_hot = nn.Linear(2, 2, bias=False), 3 * torch.eye(2), torch.eye(2)
    nn.init.eye_(layer.weight)

    def loss(ending, targets):
        return lossland.from_torch(nn.Sequential(layer, ending), (x, targets), engine="torch").loss()

    assert loss(nn.Softmax(1), one_hot) == pytest.approx(functional.cross_entropy(x, one_hot).item(), 1e-5)
    assert loss(nn.Identity(), one_hot.long()) == loss(nn.Identity(), torch.arange(2))
    binary = functional.binary_cross_entropy_with_logits(x, one_hot)
    assert loss(nn.Sigmoid(), one_hot) == pytest.approx(binary.item(), 1e-5)
    with pytest.raises(lossland.InputError, match="logits"):
        loss(nn.Identity(), one_hot)
    with pytest.raises(lossland.InputError, match="probabilities"):
        loss(nn.Softmax(1), 0.8 * one_hot + 0.1)


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_a_trained_scalar_and_hardsigmoid(engine):
    model, x, y = regression()
    model.gain = nn.Parameter(torch.tensor(4.0, dtype=torch.float64))
    model[1].forward = lambda x: (model.gain * x + 3).clamp(0, 6) / 6
    expected = dense_hessian(model, lambda forward: functional.mse_loss(forward(x), y))[-1]
    model[1].forward = lambda x: functional.hardsigmoid(model.gain * x, inplace=True)
    np.testing.assert_allclose(dense(lossland.from_torch(model, (x, y), engine=engine)), expected, atol=1e-6)


def test_weight_normalisation_has_a_symmetric_hessian():
    model, x, y = regression()
    nn.utils.parametrizations.weight_norm(model[0])
    hessian = dense(lossland.from_torch(model, (x, y), engine="torch"))
    np.testing.assert_allclose(hessian, hessian.T, atol=1e-12)


@pytest.mark.parametrize(
    ("forward", "reason"),
    [(lambda x: x - x.mean(0), "sample"), (lambda x: x + x.tanh().detach(), "gradient")],
)
def test_what_an_export_gets_wrong_runs_in_torch(forward, reason):
    model, x, y = regression()
    model[1].forward = forward
    land = lossland.from_torch(model, (x, y))
    assert land.engine == "torch" and reason in land.engine_note
    assert land.loss() == pytest.approx(functional.mse_loss(model(x), y).item())


def test_mistakes_are_named(tmp_path):
    model, x, y = regression()
    captured = model[0].weight
    torch.save(model, tmp_path / "whole.pt")
    for call, message in [
        (lambda: lossland.from_torch(copy.deepcopy(model).requires_grad_(False), (x, y)), "no trainable"),
        (lambda: lossland.from_torch(model, closure=lambda: model(x).sum() + captured.sum()), "earlier"),
        (lambda: lossland.from_torch(model, (x, y), loss=nn.L1Loss(), engine="native"), "custom loss"),
        (lambda: lossland.from_torch(model, (x, y[:, 0])), "cannot compare"),
        (lambda: lossland.from_torch(model, x), "no targets"),
        (lambda: lossland.from_torch(model, (x, y.sign().long())), "from 0 to 1, not -1"),
        (lambda: lossland.from_torch(model, (x, y), engine="torch").dimension(save_model="m.h5"), "native"),
        (lambda: lossland.from_torch(model, (x, y), engine="torch").at(tmp_path / "whole.pt"), "run code"),
    ]:
        with pytest.raises(lossland.InputError, match=message):
            call()


def test_burgers_equation_through_a_closure():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 1)).double()
    points = torch.rand(40, 2, dtype=torch.float64)

    def burgers(forward):
        tx = points.clone().requires_grad_()
        u = forward(tx)[:, 0]
        u_t, u_x = torch.autograd.grad(u.sum(), tx, create_graph=True)[0].T
        u_xx = torch.autograd.grad(u_x.sum(), tx, create_graph=True)[0][:, 1]
        start = forward(points * torch.tensor([0, 1]))[:, 0] + torch.sin(torch.pi * points[:, 1])
        return (u_t + u * u_x - 0.01 / torch.pi * u_xx).square().mean() + start.square().mean()

    land = lossland.from_torch(model, closure=burgers)
    loss, hessian = dense_hessian(model, burgers)
    result = land.spectrum(top=3)
    assert result.model.precision == "float64"
    np.testing.assert_allclose(result.top, np.linalg.eigvalsh(hessian)[:-4:-1], rtol=1e-10)
    assert land.slice(x=3, y=3).loss[1, 1] == pytest.approx(loss, rel=1e-13)
    assert land.analyze(budget=3).evaluate.loss == pytest.approx(loss)
    assert land.train(epochs=5).loss < loss


def test_lora_on_padded_batches():
    import peft
    import transformers

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    adapters = peft.LoraConfig(r=2, fan_in_fan_out=True, init_lora_weights=False, task_type="CAUSAL_LM")
    model = peft.get_peft_model(transformers.GPT2LMHeadModel(config), adapters).eval()
    ids, mask = torch.randint(20, (24, 8)), torch.arange(8) < torch.randint(2, 9, (24, 1))
    mask[:10, 5:] = False
    batch = {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)}
    ragged = [{k: v[:10, :5] for k, v in batch.items()}, {k: v[10:] for k, v in batch.items()}]
    lands = [lossland.from_torch(model, data) for data in (batch, ragged)]
    assert [land.engine for land in lands] == ["native", "torch"], lands[0].engine_note
    for land in lands:
        assert land.loss() == pytest.approx(model(**batch).loss.item(), rel=1e-6)
        assert all("lora" in name for name in land.shapes)
        assert land.dimension(dims=8, seeds=1, epochs=2).parameters == 64
    np.testing.assert_allclose(*(land.spectrum(top=2).top for land in lands), rtol=1e-3)


def test_a_larger_model_against_curvlinops():
    from curvlinops import GGNLinearOperator, HessianLinearOperator

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 128), nn.GELU(), nn.Linear(128, 10)),
    ).eval()
    data = list(DataLoader(TensorDataset(torch.randn(70, 3, 12, 12), torch.randint(10, (70,))), 32))
    lands = [lossland.from_torch(model, data, engine=engine) for engine in ("native", "torch")]
    vectors = np.random.default_rng(0).normal(size=(len(lands[0].point), 2))
    for matrix, theirs in (("hessian", HessianLinearOperator), ("gauss-newton", GGNLinearOperator)):
        operator = theirs(model, nn.CrossEntropyLoss(), list(model.parameters()), data)
        expected = (operator @ torch.from_numpy(vectors).float()).numpy()
        for land in lands:
            assert np.linalg.norm(land.hessian(matrix) @ vectors - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_dropout_acts_only_in_training(engine):
    model, x, y = regression()
    land = lossland.from_torch(model.insert(2, nn.Dropout()), (x, y), engine=engine)
    assert land.loss() == pytest.approx(functional.mse_loss(model.eval()(x), y).item())
    assert land.train(epochs=1, batch_size=0).epoch_loss[0] != pytest.approx(land.loss())


def test_ctrl_c_at_any_moment_leaves_the_model_alone():
    model, x, y = regression()
    land, before = lossland.from_torch(model, (x, y), engine="torch"), fingerprint(model)[:2]
    swapping = ("_torch/module.py", "stateless.py", "_named_member_accessor.py")

    def interrupt(frame, event, _):
        # Python looks for signals when it enters a function and after a built-in one.
        if event in ("call", "c_return") and frame.f_code.co_filename.endswith(swapping):
            if next(events) == moment:
                raise KeyboardInterrupt

    for moment in itertools.count():
        events = itertools.count()
        sys.setprofile(interrupt)
        try:
            land.gradient()
        except KeyboardInterrupt:
            assert fingerprint(model)[:2] == before, moment
        finally:
            sys.setprofile(None)
        if next(events) <= moment:
            break
    assert moment > 50


def test_a_buffer_that_a_forward_pass_fills_is_not_kept():
    class Caching(nn.Linear):
        def forward(self, x):
            if self.cache is None:
                self.cache = self.weight.tanh()
            return x @ self.cache.T

    _, x, y = regression()
    model = Caching(3, 2).double()
    model.register_buffer("cache", None)
    land = lossland.from_torch(model, (x, y), engine="torch")
    assert land.at(np.zeros(8)).loss() == pytest.approx(y.square().mean().item())
    assert model.cache is None


def test_the_fisher_matrix_of_batches_that_cannot_be_cut():
    model, x, y = regression()
    model.forward = lambda x, names=None: nn.Sequential.forward(model, x)
    named = [{"x": x[rows], "names": "some", "y": y[rows]} for rows in (slice(9), slice(9, None))]
    lands = [lossland.from_torch(model, data, engine="torch") for data in (named, (x, y))]
    np.testing.assert_allclose(*(dense(land, "empirical-fisher") for land in lands), atol=1e-12)


@pytest.mark.parametrize("loss", [functional.nll_loss, nn.NLLLoss()])
def test_the_likelihood_of_log_probabilities_is_cross_entropy(loss):
    model, x, y = regression()
    data = x, y.argmax(1)
    land = lossland.from_torch(nn.Sequential(model, nn.LogSoftmax(1)), data, loss=loss, engine="torch")
    expected = dense(lossland.from_torch(model, data, engine="torch"), "gauss-newton")
    np.testing.assert_allclose(dense(land, "gauss-newton"), expected, atol=1e-12)
    assert lossland.from_torch(model, data, loss=loss).loss() == pytest.approx(loss(model(x), data[1]).item())


def test_chance_level_suggests_no_option_that_is_refused():
    model, x, _ = regression()
    summary = lossland.from_torch(model, (x, model(x).argmin(1)), engine="torch").evaluate().summary
    assert "chance level" in summary and "`scale`" not in summary


@pytest.mark.filterwarnings("ignore:.*jit")
def test_a_torchscript_module():
    model, x, y = convolutional()
    scripted = torch.jit._script.script(model)
    lands = [lossland.from_torch(m, (x, y), engine="torch") for m in (model, scripted)]
    np.testing.assert_allclose(*(dense(land.at(land.point / 2)) for land in lands), atol=1e-12)
    assert all(layer.training for layer in scripted.modules())
    assert torch.equal(scripted.eval()(x), model.eval()(x))
