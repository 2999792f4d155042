"""What a training loop may change between two measurements, besides the weights."""

import lossland
import pytest
import torch
from test_monitor import dense_hessian, problem, top, train
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


class Configured(nn.Module):
    def __init__(self):
        super().__init__()
        self.config = {"scale": 1.0}

    def forward(self, x):
        return x * self.config["scale"]


def test_a_changed_configuration_is_not_hidden_by_the_export():
    model, x, y = problem(Configured())
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    monitor = lossland.Monitor(model, DataLoader(TensorDataset(x, y), 8), optimizer, every=1, tolerance=1e-6)
    train(model, optimizer, x, y, 3, monitor)
    assert monitor.result().engine == "native"
    model[1].config["scale"] = 3.0
    assert monitor.measure()["top"] == pytest.approx(top(dense_hessian(model, (x, y))), rel=1e-6)


@pytest.mark.parametrize("engine", [None, "torch"])
def test_a_changed_criterion_is_followed(engine):
    model, x, y = problem()
    criterion = nn.CrossEntropyLoss()
    monitor = lossland.Monitor(model, (x, y), loss=criterion, engine=engine)
    monitor.measure()
    criterion.label_smoothing = 0.5
    assert monitor.measure()["loss"] == pytest.approx(criterion(model(x), y).item(), rel=1e-12)


@pytest.mark.parametrize("engine", [None, "torch"])
def test_validating_does_not_freeze_batch_norm(engine):
    model, x, y = problem(nn.BatchNorm1d(9), nn.Dropout(0.2))
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    monitor = lossland.Monitor(model, (x, y), optimizer, every=1, engine=engine, tolerance=1e-6)
    train(model, optimizer, x, y, 2, monitor)
    model[2].eval()
    expected = top(dense_hessian(model, (x, y)))
    model.eval()
    with torch.no_grad():
        assert monitor.measure()["top"] == pytest.approx(expected, rel=1e-6)
    assert monitor.result().engine == (engine or "native")
    train(model, optimizer, x, y, 1, monitor)
    assert monitor.result().top[-1] == pytest.approx(top(dense_hessian(model, (x, y))), rel=1e-6)
