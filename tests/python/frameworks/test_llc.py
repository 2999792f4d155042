"""The local learning coefficient of a live PyTorch model, on both engines."""

import math

import lossland
import pytest

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_least_squares_has_its_closed_form(engine: str) -> None:
    torch.manual_seed(0)
    model, inputs = torch.nn.Linear(4, 1, bias=False), torch.randn(200, 4)
    land = lossland.from_torch(model, (inputs, model(inputs).detach()), loss="mse", engine=engine)
    result = land.llc(batch_size=50, localization=20, warmup=200, draws=400, progress=False)
    curvatures = 200 / math.log(200) * torch.linalg.eigvalsh(2 * inputs.T @ inputs / 200)
    assert result.converged
    assert result.llc_error < 0.15
    assert result.llc == pytest.approx(
        float((curvatures / (curvatures + 20)).sum() / 2), abs=3 * result.llc_error
    )
