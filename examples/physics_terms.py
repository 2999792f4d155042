"""A physics-informed network for u_t + 5 u_x = 0, and the positive end of each term's spectrum."""

import lossland
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)).double()
inside, line = torch.rand(256, 2).double(), torch.linspace(0, 1, 64).double()


def residuals(model: nn.Module) -> dict[str, torch.Tensor]:
    tx = inside.clone().requires_grad_()
    u_t, u_x = torch.autograd.grad(model(tx).sum(), tx, create_graph=True)[0].T
    start, left, right = (
        torch.stack(tx, 1) for tx in [(0 * line, line), (line, 0 * line), (line, 0 * line + 1)]
    )
    return {
        "equation": u_t + 5 * u_x,
        "initial": model(start)[:, 0] - torch.sin(2 * torch.pi * line),
        "boundary": model(left) - model(right),
    }


optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(3000):
    optimizer.zero_grad()
    torch.stack([values.square().mean() for values in residuals(model).values()]).sum().backward()
    optimizer.step()

terms = lossland.from_torch(model, residuals=residuals).spectrum(log_density=True, by_term=True)
for name, result in terms.results.items():
    print(f"{name}: top eigenvalue {result.top[0]:.4g}")
terms.save(
    "physics_terms.png", "log-density", x_range=(1e-4, 1e3), no_notes=True, size=(3.3, 2.4), font_size=8
)
