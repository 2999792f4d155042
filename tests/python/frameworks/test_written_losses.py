"""Losses that users write: sums, broadcasts, and derivatives inside the loss."""

import lossland
import numpy as np
import pytest
import torch
from test_live_models import CutSine, around, hessian_of, labelled
from test_torch import dense
from torch import nn
from torch.distributions import Bernoulli
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def batches(*tensors):
    return list(zip(*(tensor.split(8) for tensor in tensors), strict=True))


@pytest.mark.parametrize("kind", [nn.MSELoss, nn.BCEWithLogitsLoss, nn.L1Loss])
def test_a_loss_module_may_sum(kind):
    model, x, y, loss = nn.Linear(3, 2), torch.randn(20, 3), torch.rand(20, 2), kind(reduction="sum")
    for data in ((x, y), batches(x, y)):
        assert lossland.from_torch(model, data, loss=loss).loss() == pytest.approx(loss(model(x), y).item())


CROSSING = [
    lambda output, y: torch.subtract(y, output).square().mean(),
    lambda output, y: torch.where(y > 0, F.softplus(-output), F.softplus(output)).mean(),
    lambda output, y: -Bernoulli(logits=output).log_prob(y).mean(),
    lambda output, y: F.softplus(output * (1 - 2 * y)).mean(),
    lambda output, y: torch.maximum(output, y).mean(),
    torch.dist,
]


class OwnLoss(nn.Linear):
    def forward(self, x, labels):
        logits = super().forward(x)
        return {"logits": logits, "loss": self.function(logits, labels)}


@pytest.mark.parametrize("loss", CROSSING)
def test_no_operation_broadcasts_outputs_against_targets(loss):
    model, own, x, y = nn.Linear(3, 1), OwnLoss(3, 1), torch.randn(20, 3), torch.randint(2, (20,)).float()
    own.load_state_dict(model.state_dict())
    own.function = loss
    expected = pytest.approx(loss(model(x)[:, 0], y).item(), rel=1e-5)
    assert lossland.from_torch(model, (x, y), loss=loss).loss() == expected
    assert lossland.from_torch(own, {"x": x, "labels": y}, engine="torch").loss() == expected


def test_pairs_of_samples_may_be_meant():
    def ranking(output, y):
        return (F.softplus(output - output.T) * (y[:, None] < y)).mean()

    model, x, y = nn.Linear(3, 1), torch.randn(20, 3), torch.randn(20)
    assert lossland.from_torch(model, (x, y), loss=ranking).loss() == pytest.approx(
        ranking(model(x), y).item()
    )


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.saved_tensors[0].cos()


def test_a_derivative_inside_the_loss_needs_a_differentiable_backward_pass():
    points = torch.randn(10, 3)

    def residual(model):
        x = points.clone().requires_grad_()
        return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().mean()

    sines = [torch.sin]
    model = around(lambda net, h: sines[-1](h))
    (expected,) = torch.autograd.grad(residual(model), model.a.weight)
    sines.append(Sine.apply)
    found = lossland.from_torch(model, closure=residual).gradient()["a.weight"]
    assert np.allclose(found, expected, atol=1e-6)
    sines.append(CutSine.apply)
    with pytest.raises(lossland.InputError, match="differentiates through CutSine"):
        lossland.from_torch(model, closure=residual)


@pytest.mark.parametrize("batched", [False, True])
def test_a_custom_function_is_checked_on_all_samples(batched):
    sines, (x, y) = [torch.sin], labelled(24)
    model = around(lambda net, h: torch.where(h.abs() > 1, sines[-1](h), h))
    # Only the last samples reach the function.
    x[:16] *= 0.01
    x[16:] *= 3
    expected = hessian_of(model, x, y)
    sines.append(CutSine.apply)
    found = dense(lossland.from_torch(model, batches(x, y) if batched else (x, y), engine="torch"))
    assert np.abs(found - expected).max() < 1e-5


@pytest.mark.parametrize("sine", [torch.sin, CutSine.apply])
def test_slices_and_verdicts_say_when_differences_were_used(sine):
    land = lossland.from_torch(around(lambda net, h: sine(h)), labelled(8), engine="torch")
    for result in (land.slice(directions="eigen", x=3), land.slice(curvature=True, x=2), land.classify()):
        assert ("central differences" in result.summary) == (sine is not torch.sin)
        assert sine is torch.sin or 0 < result.product_error < 1e-3
