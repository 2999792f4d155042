"""Trajectories as trainers write them."""

import lossland
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

STEPS = [500, 1000, 1500]


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_trainers_folders_are_one_checkpoint_each(tmp_path, engine, name):
    torch.manual_seed(0)
    model, x, y = nn.Sequential(nn.Linear(4, 3)), torch.randn(20, 4), torch.randint(3, (20,))
    losses = []
    for step in STEPS:
        model[0].bias.data += torch.randn(3)
        losses.append(nn.functional.cross_entropy(model(x), y).item())
        (folder := tmp_path / f"checkpoint-{step}").mkdir()
        (torch.save if name.endswith(".bin") else save_file)(model.state_dict(), folder / name)
        torch.save({"state": {}}, folder / "optimizer.pt")
    (torch.save if name.endswith(".bin") else save_file)(model.state_dict(), tmp_path / name)
    torch.save({"lr": 0.1}, tmp_path / "training_args.bin")
    land = lossland.from_torch(model, (x, y), engine=engine)
    for path in (tmp_path, sorted(tmp_path.glob("checkpoint-*")), sorted(tmp_path.glob(f"*/{name}"))):
        found = land.slice(directions="pca", x=3, y=3, trajectory=path, progress=False).trajectory
        assert list(found.step) == STEPS
        assert list(found.loss) == pytest.approx(losses, rel=1e-5)
        assert found.files == [str(tmp_path / f"checkpoint-{step}" / name) for step in STEPS]
