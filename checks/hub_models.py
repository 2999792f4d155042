"""Compares lossland with PyTorch on two pretrained models: the loss and the Hessian's top eigenvalue.

Needs torch, timm, transformers, onnxscript, scikit-learn, pillow and access to the model hub. Run it from
the project's root after ./run build. Each program's cost is measured in a process of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

MODELS = {"resnet18": "timm/resnet18.a1_in1k", "distilgpt2": "distilbert/distilgpt2"}
TEXTS = [
    "The loss of a neural network is a function of its weights, and its shape decides how training goes.",
    "A river runs through the old town, and in spring the water rises to the steps of the market.",
]
TOLERANCE = 1e-3
MEMORY_LIMIT_GB = 8


def load_model(name: str) -> Any:
    import torch

    if name == "resnet18":
        import timm

        return timm.create_model(f"hf_hub:{MODELS[name]}", pretrained=True).eval()
    import transformers

    # Only the plain attention has second derivatives in PyTorch.
    model = transformers.AutoModelForCausalLM.from_pretrained(MODELS[name], attn_implementation="eager")
    wrapper = torch.nn.Module()
    wrapper.lm = model
    wrapper.forward = lambda ids: model(input_ids=ids, use_cache=False).logits
    return wrapper.eval()


def small_batch(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name == "resnet18":
        from sklearn.datasets import load_sample_images

        # Two photographs, at half size, labelled as ImageNet's palace and daisy.
        crops = np.stack(load_sample_images().images)[:, 86:342:2, 192:448:2] / 255
        images = (crops - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        return images.transpose(0, 3, 1, 2).astype(np.float32), np.array([698, 985])
    import transformers

    ids = np.array(
        [row[:17] for row in transformers.AutoTokenizer.from_pretrained(MODELS[name])(TEXTS).input_ids]
    )
    return ids[:, :-1].copy(), ids[:, 1:].copy()


def export(name: str, folder: Path) -> dict[str, float]:
    import torch

    inputs, targets = small_batch(name)
    np.savez(folder / "data.npz", inputs=inputs, targets=targets)
    example = (torch.from_numpy(inputs),)
    torch.onnx.export(
        load_model(name), example, folder / "model.onnx", dynamo=True, optimize=False, verbose=False
    )
    return {}


def pytorch(name: str, folder: Path) -> dict[str, float]:
    """Lanczos on double backpropagation, until the residual is a tenth of the tolerance."""
    import torch

    model, data = load_model(name), np.load(folder / "data.npz")
    parameters = list(model.parameters())
    logits = model(torch.from_numpy(data["inputs"]))
    loss = torch.nn.functional.cross_entropy(
        logits.flatten(0, -2), torch.from_numpy(data["targets"]).flatten()
    )
    gradient = torch.autograd.grad(loss, parameters, create_graph=True)

    def dot(left: list[Any], right: list[Any]) -> float:
        return sum(float((a * b).sum(dtype=torch.float64)) for a, b in zip(left, right, strict=True))

    torch.manual_seed(0)
    following = [torch.randn_like(tensor) for tensor in parameters]
    vector = [torch.zeros_like(tensor) for tensor in parameters]
    diagonal: list[float] = []
    lengths = [dot(following, following) ** 0.5]
    for products in range(1, 201):
        previous, vector = vector, [part / lengths[-1] for part in following]
        product = torch.autograd.grad(gradient, parameters, vector, retain_graph=True)
        diagonal.append(dot(list(product), vector))
        parts = zip(product, vector, previous, strict=True)
        following = [(h - diagonal[-1] * v).sub_(p, alpha=lengths[-1]) for h, v, p in parts]
        values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(lengths[1:], -1))
        lengths.append(dot(following, following) ** 0.5)
        if abs(lengths[-1] * vectors[-1, -1]) < TOLERANCE / 10 * values[-1]:
            count = sum(tensor.numel() for tensor in parameters)
            return {"parameters": count, "loss": loss.item(), "top": values[-1], "products": products}
    raise RuntimeError("Lanczos did not converge")


def measured(command: list[Any]) -> dict[str, Any]:
    """The JSON object that a command prints last, with what it cost."""
    start = time.monotonic()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed with status {os.waitstatus_to_exitcode(status)}")
    cost = {
        "wall": time.monotonic() - start,
        "cpu": usage.ru_utime + usage.ru_stime,
        "gb": usage.ru_maxrss * 1024e-9,
    }
    return json.loads(text[text.index("{") :]) | cost


def check(name: str, program: Path, folder: Path) -> bool:
    step = [sys.executable, __file__, name, "--folder", folder, "--step"]
    if not (folder / "model.onnx").exists():
        measured([*step, "export"])
    theirs = measured([*step, "pytorch"])
    subject = [folder / "model.onnx", "--data", folder / "data.npz", "--json"]
    options = [
        "--top",
        1,
        "--bottom",
        0,
        "--tolerance",
        TOLERANCE / 10,
        "-o",
        folder / "report.h5",
        "--force",
    ]
    ours = measured([program, "evaluate", *subject]) | measured([program, "spectrum", *subject, *options])
    ours["top"] = ours["top"][0]
    for label, run in (("PyTorch", theirs), ("lossland", ours)):
        print(
            f"{name}, {label}: {run['parameters']} parameters, loss {run['loss']:.6f}, "
            f"top {run['top']:.6g} in {run['products']} products; "
            f"{run['wall']:.0f} s, {run['cpu']:.0f} CPU s, {run['gb']:.1f} GB",
            flush=True,
        )
    agree = all(abs(ours[key] / theirs[key] - 1) < TOLERANCE for key in ("loss", "top"))
    return agree and ours["parameters"] == theirs["parameters"] and ours["gb"] < MEMORY_LIMIT_GB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=" or ".join(MODELS))
    parser.add_argument("--program", type=Path, default=Path("build/lossland"))
    parser.add_argument("--folder", type=Path, help="keep the exported files here, and reuse them")
    parser.add_argument("--step", choices=["export", "pytorch"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        print(
            json.dumps(
                {"export": export, "pytorch": pytorch}[options.step](options.models[0], options.folder)
            )
        )
        return 0
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.models:
            folder = (options.folder or Path(scratch)) / name
            folder.mkdir(parents=True, exist_ok=True)
            if not check(name, options.program, folder):
                failed.append(name)
    print(f"failed: {', '.join(failed)}" if failed else "all agree")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
