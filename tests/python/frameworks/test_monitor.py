"""lossland.Monitor against dense float64 matrices, and against the optimisers' own steps."""

import copy
import random
import warnings

import lossland
import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

EXACT = {"engine": "torch", "tolerance": 1e-6}


def problem(*middle, samples=24):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 9), *middle, nn.Tanh(), nn.Linear(9, 3)).double()
    return model, torch.randn(samples, 5).double(), torch.randint(3, (samples,))


def train(model, optimizer, x, y, steps, monitor=None):
    for _ in range(steps):
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        if monitor:
            monitor.step()


def dense_hessian(model, *batches, names=None):
    """Of the mean loss over the batches, in the model's present mode."""
    model = copy.deepcopy(model).double()
    weights = [x for name, x in model.named_parameters() if names is None or name in names]
    loss = sum(functional.cross_entropy(model(x.double()), y) for x, y in batches) / len(batches)
    gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights, create_graph=True)])
    rows = [torch.autograd.grad(entry, weights, retain_graph=True) for entry in gradient]
    return torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])


def top(matrix, divisor=None):
    scale = 1 if divisor is None else torch.outer(divisor, divisor).rsqrt()
    return torch.linalg.eigvalsh(matrix * scale)[-1].item()


def state_of(optimizer, key):
    parameters = [x for group in optimizer.param_groups for x in group["params"]]
    return torch.cat([optimizer.state[x][key].flatten().double() for x in parameters])


def adam_divisor(optimizer, steps, key="exp_avg_sq", beta1=0.9, beta2=0.999):
    return (1 - beta1**steps) * ((state_of(optimizer, key) / (1 - beta2**steps)).sqrt() + 1e-8)


@pytest.mark.parametrize(
    ("kind", "options", "limit", "divisor"),
    [
        (optim.SGD, {}, 2, None),
        (optim.SGD, {"momentum": 0.9, "dampening": 0.5}, 2 * 1.9 / 0.5, None),
        (optim.SGD, {"momentum": 0.9, "nesterov": True}, 2 * 1.9 / 2.8, None),
        (optim.Adam, {}, 38, lambda o: adam_divisor(o, 6)),
        (optim.AdamW, {"betas": (0.8, 0.9)}, 18, lambda o: adam_divisor(o, 6, beta1=0.8, beta2=0.9)),
        (
            optim.Adam,
            {"amsgrad": True, "betas": (0.9, 0.5)},
            38,
            lambda o: adam_divisor(o, 6, "max_exp_avg_sq", beta2=0.5),
        ),
        (optim.RMSprop, {"eps": 1e-3}, 2, lambda o: state_of(o, "square_avg").sqrt() + 1e-3),
        (
            optim.RMSprop,
            {"centered": True, "momentum": 0.5},
            3,
            lambda o: (state_of(o, "square_avg") - state_of(o, "grad_avg") ** 2).sqrt() + 1e-8,
        ),
        (optim.Adagrad, {"lr_decay": 0.1}, 2 * 1.5, lambda o: state_of(o, "sum").sqrt() + 1e-10),
    ],
)
def test_values_match_dense_matrices(kind, options, limit, divisor):
    model, x, y = problem()
    optimizer = kind(model.parameters(), lr=0.01, **options)
    monitor = lossland.Monitor(model, (x, y), optimizer, every=3, **EXACT)
    train(model, optimizer, x, y, 6, monitor)
    result, hessian = monitor.result(), dense_hessian(model, (x, y))
    assert result.step.tolist() == [3, 6] and result.converged
    assert result.loss[-1] == pytest.approx(functional.cross_entropy(model(x), y).item(), rel=1e-12)
    assert result.top[-1] == pytest.approx(top(hessian), rel=1e-6)
    assert result.stability_limit[-1] == pytest.approx(limit / 0.01)
    expected = top(hessian, divisor(optimizer)) if divisor else np.nan
    assert result.preconditioned_top[-1] == pytest.approx(expected, rel=1e-6, nan_ok=True)


@pytest.mark.parametrize("share", [0.98, 1.02])
def test_the_limit_of_unequal_groups_is_where_a_quadratic_diverges(share):
    torch.manual_seed(0)
    model, x = nn.Linear(4, 1).double(), torch.randn(20, 4).double() + 1
    y = torch.randn(20, 1).double()

    def descent(rate):
        bias = {"params": [model.bias], "lr": 3 * rate, "momentum": 0.5, "nesterov": True}
        return optim.SGD([bias, {"params": [model.weight]}], lr=rate, momentum=0.9)

    row = lossland.Monitor(model, (x, y), descent(1), **EXACT).measure()
    optimizer = descent(share * row["stability_limit"] / row["preconditioned_top"])
    for _ in range(600):
        optimizer.zero_grad()
        (loss := functional.mse_loss(model(x), y)).backward()
        optimizer.step()
    assert loss > 1e6 if share > 1 else loss < 2


def test_adam_with_groups_and_parameters_that_it_does_not_train():
    model, x, y = problem()
    groups = [{"params": [model[0].weight], "lr": 1e-3, "betas": (0.5, 0.999)}, {"params": [model[2].weight]}]
    optimizer = optim.Adam(groups, lr=0.02)
    monitor = lossland.Monitor(model, (x, y), optimizer, every=4, **EXACT)
    train(model, optimizer, x, y, 4, monitor)
    hessian = dense_hessian(model, (x, y), names=["0.weight", "2.weight"])
    first = adam_divisor(optimizer, 4, beta1=0.5)[:45] * (6 / 1e-3) / (38 / 0.02)
    result = monitor.result()
    assert result.top[0] == pytest.approx(top(hessian), rel=1e-6)
    assert result.stability_limit[0] == pytest.approx(38 / 0.02)
    divisor = torch.cat([first, adam_divisor(optimizer, 4)[45:]])
    assert result.preconditioned_top[0] == pytest.approx(top(hessian, divisor), rel=1e-6)

    optimizer.add_param_group({"params": [model[0].bias, model[2].bias]})
    train(model, optimizer, x, y, 4, monitor)
    assert monitor.result().top[1] == pytest.approx(top(dense_hessian(model, (x, y))), rel=1e-6)


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_batch_norm_is_as_in_training_and_the_model_is_exported_once(engine, monkeypatch):
    model, x, y = problem(nn.BatchNorm1d(9))
    model, x, exports, export = model.float(), x.float(), [], torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", lambda *a, **k: exports.append(None) or export(*a, **k))
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    loader = DataLoader(TensorDataset(x, y), batch_size=8)
    monitor = lossland.Monitor(model, loader, optimizer, engine=engine, tolerance=1e-3, trace=200)
    for steps in (2, 4, 6):
        train(model.train(), optimizer, x, y, 2)
        hessian = dense_hessian(model, *loader)
        model.eval()
        row = monitor.measure()
        assert row["top"] == pytest.approx(top(hessian), rel=1e-3)
        assert row["trace"] == pytest.approx(hessian.trace().item(), rel=1e-4)
        # BatchNorm cancels the bias before it. Its rows and divisor are rounding noise, so it is left out.
        kept = torch.tensor([not 45 <= i < 54 for i in range(len(hessian))])
        expected = top(hessian[kept][:, kept], adam_divisor(optimizer, steps)[kept])
        assert row["preconditioned_top"] == pytest.approx(expected, rel=1e-3)
    assert len(exports) == (engine == "native") and monitor.result().engine == engine


@pytest.mark.parametrize("frozen", [[1], [1, 2]])
def test_frozen_batch_norm_keeps_its_statistics(frozen):
    model, x, y = problem(nn.BatchNorm1d(9), nn.BatchNorm1d(9))
    model(3 * x)
    for place in frozen:
        model[place].eval()
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    monitor = lossland.Monitor(model, (x, y), optimizer, every=2, **EXACT)
    train(model, optimizer, x, y, 4, monitor)
    assert monitor.result().top[-1] == pytest.approx(top(dense_hessian(model, (x, y))), rel=1e-6)


class Tempered(nn.Module):
    temperature = 1.0

    def forward(self, x):
        return x / self.temperature


def test_a_changed_attribute_is_not_hidden_by_the_export():
    model, x, y = problem(Tempered())
    monitor = lossland.Monitor(model, (x, y), tolerance=1e-6)
    monitor.measure()
    assert monitor.result().engine == "native"
    model[1].temperature = 0.25
    assert monitor.measure()["top"] == pytest.approx(top(dense_hessian(model, (x, y))), rel=1e-6)


def test_gradient_noise_is_the_variance_of_a_minibatch():
    model, x, y = problem(samples=64)
    gradients = []
    for i in range(64):
        parts = torch.autograd.grad(functional.cross_entropy(model(x[i]), y[i]), [*model.parameters()])
        gradients.append(torch.cat([part.flatten() for part in parts]))
    expected = torch.stack(gradients).var(0).sum().item() / 8 * (1 - 8 / 64)
    monitor = lossland.Monitor(model, (x, y), every=1, batch_size=8, gradient_noise=True, engine="torch")
    variances = [monitor.step()["gradient_variance"] for _ in range(12)]
    assert np.mean(variances) == pytest.approx(expected, abs=4 * np.std(variances) / 11**0.5)
    assert np.std(variances) < 0.5 * expected


def test_a_warm_start_saves_products():
    torch.manual_seed(0)
    model, scales = nn.Linear(400, 1, bias=False), torch.linspace(0, 1, 400)
    monitor = lossland.Monitor(model, closure=lambda: (scales * model.weight**2).sum() / 2, tolerance=1e-3)
    cold, warm = monitor.measure(), monitor.measure()
    assert warm["top"] == pytest.approx(1, rel=1e-3) and warm["products"] < 0.7 * cold["products"]


def test_the_learning_coefficient_of_a_regular_minimum_is_half_its_dimension():
    torch.manual_seed(0)
    model, x = nn.Linear(3, 1).double(), torch.randn(500, 3).double()
    options = {"nbeta": 1000, "localization": 1, "draws": 300}
    row = lossland.Monitor(model, (x, model(x).detach()), llc=options).measure()
    assert row["llc"] == pytest.approx(2, abs=4 * row["llc_error"]) and row["llc_error"] < 0.25


class Augmented(Dataset):
    def __init__(self, x, y):
        self.x, self.y, self.generator = x, y, np.random.default_rng(0)

    def __len__(self):
        return len(self.y)

    def __getitem__(self, i):
        return self.x[i] + random.random() + np.random.rand() + self.generator.random(), self.y[i]


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_training_is_bit_for_bit_the_same(engine):
    def run(watched):
        model, x, y = problem(nn.BatchNorm1d(9), nn.Dropout(0.3))
        random.seed(0)
        np.random.seed(0)
        loader = DataLoader(Augmented(x, y), 8, shuffle=True, generator=torch.Generator().manual_seed(1))
        optimizer = optim.AdamW(model.parameters(), lr=0.01)
        options = {"every": 2, "engine": engine, "trace": True, "gradient_noise": True}
        monitor = lossland.Monitor(model, loader, optimizer, **options) if watched else None
        for batch in [*loader, *loader]:
            train(model, optimizer, *batch, 1, monitor)
        assert not watched or np.isfinite(monitor.result().gradient_variance).sum() == 3
        tensors = [*model.state_dict().values(), *(x.grad for x in model.parameters()), torch.get_rng_state()]
        tensors.append(state_of(optimizer, "exp_avg_sq"))
        return [x.numpy().tobytes() for x in tensors], random.random(), np.random.rand(), model.training

    assert run(True) == run(False)


class Rotating:
    """A sampler whose order depends on how often it has been read."""

    epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(np.roll(range(24), self.epoch))


def test_a_sampler_keeps_its_state():
    model, x, y = problem()
    loader = DataLoader(TensorDataset(x, y), 8, sampler=Rotating())
    lossland.Monitor(model, loader)
    assert loader.sampler.epoch == 0


def test_failures_only_warn():
    model, x, y = problem()
    optimizer, logged, broken = optim.SGD(model.parameters(), lr=0.1), [], set()

    def loss(output, target):
        if "loss" in broken:
            raise OSError("the disk is gone")
        return functional.cross_entropy(output, target)

    def log(values, step):
        logged.append((step, values["top"], 1 / ("log" not in broken)))

    monitor = lossland.Monitor(model, (x, y), optimizer, every=1, loss=loss, log=log)
    for part, message in [("loss", "step 1 failed.*the disk is gone"), ("log", "logging step 2")]:
        broken = {part}
        with pytest.warns(lossland.MonitorWarning, match=message):
            train(model, optimizer, x, y, 1, monitor)
    broken = set()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        train(model, optimizer, x, y, 1, monitor)
    model[0].bias.data[0] = torch.nan
    with pytest.warns(lossland.MonitorWarning, match="diverged"):
        monitor.step()
    result = monitor.result()
    assert np.isfinite(result.top).tolist() == [False, True, True, False] and not result.converged
    assert logged == [(3, result.top[2], 1)]


def test_an_unknown_optimiser_has_no_limit_and_a_rate_of_zero_an_infinite_one():
    class Signed(optim.Adam):
        def step(self):
            super().step()

    model, x, y = problem()
    for optimizer in (optim.NAdam(model.parameters()), Signed(model.parameters())):
        monitor = lossland.Monitor(model, (x, y), optimizer, every=1, **EXACT)
        train(model, optimizer, x, y, 1, monitor)
        result = monitor.result()
        assert result.top[0] > 0 and np.isnan(result.stability_limit[0]) and "no stability" in result.summary
    optimizer = optim.Adam(model.parameters(), lr=0)
    monitor = lossland.Monitor(model, (x, y), optimizer, every=1, **EXACT)
    train(model, optimizer, x, y, 1, monitor)
    result, expected = monitor.result(), top(dense_hessian(model, (x, y)), adam_divisor(optimizer, 1))
    assert result.stability_limit[0] == np.inf and result.preconditioned_top[0] == pytest.approx(expected)
    result.plot()


def test_the_result_is_a_report(tmp_path):
    model, x, y = problem()
    optimizer = optim.Adam(model.parameters())
    monitor = lossland.Monitor(model, (x, y), optimizer, every=1, trace=True, engine="torch")
    assert len(monitor.result().top) == 0
    train(model, optimizer, x, y, 2, monitor)
    result = lossland.open_report(monitor.result().save(tmp_path / "run.h5"))
    assert result.to_json()["top"] == monitor.result().top.tolist()
    assert result.figures == ["stability", "edge", "loss", "trace"]
    assert "stability limit" in result.save(tmp_path / "run.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": 0}, "every"),
        ({"log": "runs/"}, "TensorBoard writer"),
        ({"gradient_noise": True}, "several minibatches"),
        ({"evry": 3}, "no option 'evry'"),
    ],
)
def test_wrong_options_are_refused_before_training(options, message):
    model, x, y = problem()
    with pytest.raises((lossland.InputError, TypeError), match=message):
        lossland.Monitor(model, (x, y), **options)


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW])
def test_weight_decay_counts_where_it_enters_the_gradient(kind):
    model, x, y = problem()
    first, last = (list(layer.parameters()) for layer in (model[0], model[-1]))
    optimizer = kind([{"params": first, "weight_decay": 0.5}, {"params": last, "weight_decay": 0}], lr=0.01)
    train(model, optimizer, x, y, 3)
    row = lossland.Monitor(model, (x, y), optimizer, **EXACT).measure()

    decay = torch.zeros(54 + 30).double()
    decay[:54] = 0 if kind is optim.AdamW else 0.5
    hessian = dense_hessian(model, (x, y)) + decay.diag()
    penalty = decay @ torch.cat([weight.flatten() for weight in model.parameters()]).square() / 2
    assert row["loss"] == pytest.approx((functional.cross_entropy(model(x), y) + penalty).item())
    assert row["top"] == pytest.approx(top(hessian), rel=1e-5)
    if kind is not optim.SGD:
        assert row["preconditioned_top"] == pytest.approx(top(hessian, adam_divisor(optimizer, 3)), rel=1e-5)
