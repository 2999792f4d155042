"""Times a measurement of lossland.Monitor against PyTorch with SciPy's eigsh, both to 1%.

LeNet trains on Fashion-MNIST, and both measure on 1,024 samples every 50 steps. It fails below a ratio of 5.
"""

import gzip
import sys
import time
from pathlib import Path

import lossland
import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import nn
from torch.nn.functional import cross_entropy

DATA = Path("/usr/share/datasets/fashion-mnist")


def read(name: str, header: int) -> torch.Tensor:
    return torch.tensor(np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, offset=header))


def with_scipy(model: nn.Module, x: torch.Tensor, y: torch.Tensor, start: np.ndarray | None) -> tuple:
    """It keeps the gradient's graph for all products."""
    weights = list(model.parameters())
    parts = torch.autograd.grad(cross_entropy(model(x), y), weights, create_graph=True)
    gradient = torch.cat([part.flatten() for part in parts])

    def product(vector: np.ndarray) -> np.ndarray:
        parts = torch.autograd.grad(gradient, weights, torch.tensor(vector.ravel()), retain_graph=True)
        return torch.cat([part.flatten() for part in parts]).numpy()

    matrix = LinearOperator((len(gradient),) * 2, product, dtype=np.float32)
    values, vectors = eigsh(matrix, k=1, which="LA", tol=0.01, v0=start)
    return values[0], vectors[:, 0]


def main() -> int:
    torch.manual_seed(0)
    x = read("t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255
    y = read("t10k-labels-idx1-ubyte.gz", 8).long()
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    monitor, vector, seconds = lossland.Monitor(model, (x[:1024], y[:1024]), optimizer), None, []
    print("CPU seconds of lossland and of SciPy, their eigenvalues, and lossland's products")
    for _ in range(6):
        for rows in torch.randint(len(x), (50, 64)):
            optimizer.zero_grad()
            cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        start = time.process_time()
        row = monitor.measure()
        middle = time.process_time()
        value, vector = with_scipy(model, x[:1024], y[:1024], vector)
        seconds.append((middle - start, time.process_time() - middle))
        print(*(f"{number:9.4g}" for number in (*seconds[-1], row["top"], value, row["products"])))
        if not abs(row["top"] - value) <= 0.01 * value:
            return 1
    # The first measurement includes the export.
    ours, theirs = np.sum(seconds[1:], axis=0)
    print(f"After the first, lossland is {theirs / ours:.1f} times as fast")
    return int(theirs < 5 * ours)


if __name__ == "__main__":
    sys.exit(main())
