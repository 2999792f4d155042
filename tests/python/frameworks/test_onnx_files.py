"""Exported files and saved weights on the command line, against the module in float64 PyTorch."""

import copy
import json
import random
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional as F

PROGRAM = str(Path(__file__).parents[3] / "build/lossland")
DYNAMO: dict[str, Any] = {"dynamo": True, "optimize": False}
SCRIPT: dict[str, Any] = {"dynamo": False, "do_constant_folding": False, "keep_initializers_as_inputs": True}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


class Step(nn.Module):
    def __init__(self, function: Callable[[Any, Tensor], Tensor], **members: Any) -> None:
        super().__init__()
        self.function = function
        for name, member in members.items():
            is_buffer = type(member) is Tensor
            self.register_buffer(name, member) if is_buffer else setattr(self, name, member)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(self, x)


def shaken(model: nn.Module) -> nn.Module:
    """With other values in its parameters and running statistics."""
    statistics = [values for name, values in model.named_buffers() if "running" in name]
    for values in (*model.parameters(), *statistics):
        values.data += 0.3 * torch.rand_like(values)
    return model.eval()


def export(model: nn.Module, x: Tensor, **options: Any) -> None:
    torch.onnx.export(model, (x,), "model.onnx", input_names=["x"], verbose=False, **options)


def lossland(*arguments: str) -> dict[str, Any] | str:
    """The command's JSON, or its refusal."""
    done = subprocess.run([PROGRAM, *arguments, "--threads", "1", "--json"], capture_output=True, text=True)
    assert done.returncode in (0, 2), done.stderr
    return json.loads(done.stdout) if done.returncode == 0 else done.stderr


def compare(model: nn.Module, x: Tensor, *options: str) -> str | None:
    """Checks the count of parameters, the loss and its gradient. Returns the message if lossland refuses."""
    # Spectral normalisation keeps its last weight, which cannot be copied while it has a graph.
    with torch.no_grad():
        model(x)
    twin = copy.deepcopy(model).double()
    output = twin(x.double() if x.is_floating_point() else x)
    y = torch.randn_like(output)
    np.savez("data.npz", x=x, y=y)
    found = lossland("evaluate", "model.onnx", "--data", "data.npz", "--loss", "mse", *options)
    if isinstance(found, str):
        return found
    loss, trained = F.mse_loss(output, y), [p for p in twin.parameters() if p.requires_grad]
    gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, trained)])
    assert found["parameters"] == len(gradient)
    assert [found["loss"], found["gradient_norm"]] == pytest.approx(
        [loss.item(), gradient.norm().item()], rel=1e-4
    )
    return None


def random_step(draw: random.Random) -> nn.Module:
    """A layer for samples of shape (4, 6), with buffers and parameters as people write and name them."""

    def vector() -> Tensor:
        return torch.rand(4, 1) + 0.5

    def trained() -> nn.Parameter:
        return nn.Parameter(vector())

    angles = torch.arange(4.0)[:, None] / torch.tensor([1, 10, 100])
    masked = nn.Linear(6, 6)
    masked.register_buffer("connections", torch.ones(6, 6).tril())
    steps: list[Callable[[], nn.Module]] = [
        lambda: Step(lambda m, x: (x - m.mean) / m.std, mean=vector(), std=vector()),
        lambda: Step(lambda m, x: (x - m.x_min) * m.factor, x_min=vector(), factor=vector()),
        lambda: Step(lambda m, x: x * m.y_std + m.y_mean, y_std=vector(), y_mean=vector()),
        lambda: Step(
            lambda m, x: (x - m.running_mean) * (m.running_var + m.eps).rsqrt() * m.gamma + m.beta,
            gamma=trained(),
            beta=trained(),
            running_mean=vector(),
            running_var=vector(),
            eps=torch.tensor(0.01),
        ),
        lambda: Step(lambda m, x: x + m.pe, pe=torch.cat([angles.sin(), angles.cos()], 1)),
        lambda: Step(lambda m, x: x + m.pos_embed, pos_embed=nn.Parameter(torch.randn(4, 6))),
        lambda: Step(lambda m, x: x / m.temperature, temperature=nn.Parameter(torch.tensor(1.5))),
        lambda: Step(lambda m, x: m.fc(x) * m.scale, fc=nn.Linear(6, 6), scale=trained()),
        lambda: Step(lambda m, x: F.linear(x, m.fc.weight * m.fc.connections, m.fc.bias), fc=masked),
        lambda: Step(
            lambda m, x: -(x[..., None] - m.centres).square().mean(3), centres=nn.Parameter(torch.randn(3))
        ),
        lambda: Step(lambda m, x: x.reshape(x.size(0), -1).softmax(1).view(x.size(0), 4, 6)),
        lambda: nn.utils.spectral_norm(nn.Linear(6, 6)),
        lambda: nn.InstanceNorm1d(4, affine=draw.random() < 0.5, track_running_stats=True),
        lambda: nn.BatchNorm1d(4, affine=draw.random() < 0.5),
        lambda: nn.GroupNorm(2, 4),
        lambda: nn.Sequential(nn.Conv1d(4, 4, 3, padding=1), nn.Tanh()),
    ]
    return draw.choice(steps)()


def test_random_models_with_buffers_are_right_or_refused() -> None:
    draws, refusals = 120, []
    for seed in range(draws):
        draw = random.Random(seed)
        torch.manual_seed(seed)
        steps = [random_step(draw) for _ in range(draw.randint(1, 4))]
        steps.insert(draw.randint(0, len(steps)), nn.Linear(6, 6))
        model = shaken(nn.Sequential(*steps))
        # The older exporter needs a fixed batch for InstanceNorm's running statistics.
        may_be_open = not any(isinstance(step, nn.InstanceNorm1d) for step in steps)
        open_batch = {"x": {0: "batch"}} if may_be_open and draw.random() < 0.5 else None
        # The dynamo exporter is slow, and leaves nothing to infer.
        options = DYNAMO if seed % 30 == 0 else SCRIPT | {"dynamic_axes": open_batch}
        export(model, torch.randn(draw.randint(1, 3), 4, 6), **options)
        print(seed, model)
        if refusal := compare(model, torch.randn(draw.randint(2, 9), 4, 6)):
            refusals.append(refusal)
    assert len(refusals) < 0.05 * draws, refusals


def test_the_older_exporter_writes_a_buffer_exactly_as_a_parameter() -> None:
    files = []
    for centre in (torch.ones(2), nn.Parameter(torch.ones(2))):
        model = Step(
            lambda m, x: m.fc(x - m.centre), centre=centre, fc=torch.manual_seed(0) and nn.Linear(2, 2)
        )
        export(model, torch.ones(2, 2), **SCRIPT)
        files.append(Path("model.onnx").read_bytes())
        assert "--freeze" in str(compare(model, torch.randn(5, 2)))
        assert (
            compare(model, torch.randn(5, 2), "--unfreeze" if centre.requires_grad else "--freeze", "centre")
            is None
        )
    assert files[0] == files[1]


@pytest.mark.parametrize("batch", [1, 3])
def test_conv3d_without_bias_and_instance_norm_with_running_statistics(batch: int) -> None:
    model = shaken(
        nn.Sequential(
            nn.Conv3d(2, 3, 2, bias=False), nn.InstanceNorm3d(3, affine=True, track_running_stats=True)
        )
    )
    export(model, torch.randn(batch, 2, 3, 3, 3), **DYNAMO)
    assert compare(model, torch.randn(5, 2, 3, 3, 3)) is None


def test_the_padding_row_has_no_derivative() -> None:
    model = shaken(nn.Sequential(nn.Embedding(5, 3, padding_idx=2), nn.Tanh(), nn.Linear(3, 2)))
    export(model, torch.zeros(2, 4, dtype=torch.long), **DYNAMO)
    assert compare(model, torch.randint(5, (9, 4))) is None


DROPOUTS: dict[str, Callable[[], nn.Module]] = {
    "functional": lambda: Step(lambda m, x: F.dropout(x, 0.75, m.training)),
    "in place": lambda: nn.Dropout(0.75, inplace=True),
    "whole samples": lambda: Step(
        lambda m, x: x * x.new_empty(len(x), 1).bernoulli_(0.25).div(0.25) if m.training else x
    ),
}


@pytest.mark.parametrize("options", [DYNAMO, SCRIPT | {"training": torch.onnx.TrainingMode.PRESERVE}])
@pytest.mark.parametrize("name", DROPOUTS)
def test_dropout_that_a_file_holds_acts_only_in_training(name: str, options: dict[str, Any]) -> None:
    model, x = nn.Sequential(nn.Linear(4, 50), DROPOUTS[name]()), torch.randn(20_000, 4)
    export(model.train(), x[:2], **options)
    assert compare(model.eval(), x) is None
    np.savez("data.npz", x=x, y=torch.zeros(len(x), 50))
    found = lossland(
        "train", "model.onnx", "--data", "data.npz", "--loss", "mse", "--epochs", "1", "--lr", "1e-12"
    )
    assert isinstance(found, dict), found
    # A quarter of the outputs are kept, at four times their size.
    assert found["epoch_loss"][-1] == pytest.approx(4 * model(x).square().mean().item(), rel=0.1)


def language_model(kind: str) -> nn.Module:
    import transformers

    sizes = {
        "vocab_size": 11,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "use_cache": False,
    }
    config = transformers.AutoConfig.for_model(
        kind, **sizes, **({"intermediate_size": 8} if kind == "llama" else {"n_positions": 8})
    )
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def logits_of(model: nn.Module) -> nn.Module:
    return Step(lambda m, ids: m.lm(input_ids=ids).logits, lm=model).eval()


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_saved_language_models_replace_the_exported_weights(kind: str) -> None:
    """GPT-2 ties two tensors, and Llama has a buffer that is not saved."""
    import peft

    model: Any = language_model(kind)
    ids = torch.randint(11, (4, 5))
    export(logits_of(model), ids[:2], **DYNAMO)
    for folder, size in (("whole", "1GB"), ("shards", "1KB")):
        shaken(model).save_pretrained(folder, max_shard_size=size)
        assert compare(logits_of(model), ids, "--weights", folder) is None
    assert Path("shards/model.safetensors.index.json").exists()

    # The adapter goes into the tensors of the model file.
    assert isinstance(lossland("convert", "model.onnx", "--weights", "shards", "-o", "base.h5"), dict)
    Path("base.h5").replace("model.onnx")
    settings = peft.LoraConfig(r=2, lora_alpha=5, init_lora_weights=False, use_rslora=kind == "llama")
    adapted: Any = peft.get_peft_model(model, settings)
    adapted.save_pretrained("adapter")
    assert (
        compare(logits_of(adapted.merge_and_unload().requires_grad_()), ids, "--weights", "adapter") is None
    )


def test_an_adapter_replaces_that_of_an_exported_peft_model() -> None:
    import peft
    from safetensors.torch import save_file

    base = Step(lambda m, x: m.head(m.fc(x).tanh()), fc=nn.Linear(4, 5), head=nn.Linear(5, 3))
    model: Any = peft.get_peft_model(
        base, peft.LoraConfig(r=2, target_modules=["fc"], modules_to_save=["head"])
    ).eval()
    x, only_adapter = torch.randn(6, 4), ["--freeze", "*.base_layer.*"]
    export(model, x[:2], **DYNAMO)
    for values in model.parameters():
        values.data += torch.randn_like(values) * values.requires_grad
    model.save_pretrained("adapter")
    assert compare(model, x, "--weights", "adapter/adapter_model.safetensors", *only_adapter) is None
    save_file(shaken(model).state_dict(), "whole.safetensors")
    assert compare(model, x, "--weights", "whole.safetensors", *only_adapter) is None
