"""Both edges of stability: a BatchNorm CNN sharpens until it meets its optimiser's limit, and stays there.

It needs scikit-learn for its data.
"""

import lossland
import torch
from sklearn.datasets import load_digits
from torch import nn

images, labels = load_digits(return_X_y=True)
x = torch.tensor(images[:256] / 16, dtype=torch.float32).view(-1, 1, 8, 8)
y = nn.functional.one_hot(torch.tensor(labels[:256])).float()


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.Tanh())


def run(kind: type[torch.optim.Optimizer], lr: float) -> lossland.Result:
    torch.manual_seed(0)
    model = nn.Sequential(block(1, 8), block(8, 16), nn.Flatten(), nn.Linear(64, 10))
    optimizer = kind(model.parameters(), lr=lr)
    monitor = lossland.Monitor(model, (x, y), optimizer, every=20, loss="mse")
    for _ in range(1200):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        monitor.step()
    return monitor.result()


runs = lossland.compare({"SGD": run(torch.optim.SGD, 0.25), "Adam": run(torch.optim.Adam, 0.003)})
runs.save("sgd_against_adam.png", "edge", size=(3.3, 2.4), font_size=8)
