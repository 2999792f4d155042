"""Whole jobs on pretrained language models, against a plain PyTorch script that does the same work.

Each side runs this file in a process of its own. lossland's time includes opening the model; PyTorch's starts
from the loaded model. Memory is the process's peak.
"""

import json
import math
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

LANGUAGE_MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2": "distilbert/distilgpt2"}
LANGUAGE_JOBS = {"slice": "11 x 11 slice", "top": "top eigenvalue"}
LANGUAGE_ROWS = {f"{model}-{job}": (model, job) for model in LANGUAGE_MODELS for job in LANGUAGE_JOBS}
HEADING = (
    "| model | whole job | lossland, s | PyTorch, s | ratio | lossland, GB | PyTorch, GB | first opening, s |"
)

SAMPLES, TOKENS, SIDE = 4, 64, 11
# The grid points at which the losses are compared, as (row, column).
COMPARED = [(5, 5), (4, 7), (0, 10)]
Measured = dict[str, Any]


def measured(start: float, **results: Any) -> Measured:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"seconds": time.perf_counter() - start, "gigabytes": peak, **results}


def write_tokens(name: str) -> Measured:
    from transformers import AutoTokenizer

    text = (Path(__file__).parents[3] / "LICENSE").read_text() * 2
    tokens = AutoTokenizer.from_pretrained(name)(text)["input_ids"]
    np.save("tokens.npy", np.reshape(tokens[: SAMPLES * TOKENS], (SAMPLES, TOKENS)))
    return {}


def with_lossland(name: str, job: str) -> Measured:
    import lossland

    start = time.perf_counter()
    land = lossland.from_pretrained(name, np.load("tokens.npy"), engine="native", progress=False)
    if job == "open":
        return measured(start)
    if job == "top":
        found = land.spectrum(top=1, progress=False)
        return measured(start, figures=[found.top[0]], products=found.products)
    found = land.slice(x=(-1, 1, SIDE), y=(-1, 1, SIDE), progress=False)
    found.save("slice.h5")
    return measured(start, figures=[found.loss[place] for place in COMPARED])


def pytorch_slice(name: str) -> Measured:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    tokens, start = torch.from_numpy(np.load("tokens.npy")), time.perf_counter()
    weights = {key: tensor for key, tensor in model.named_parameters() if tensor.ndim > 1}
    origin = {key: tensor.clone() for key, tensor in weights.items()}

    def direction() -> dict[str, Any]:
        drawn = {key: torch.randn_like(tensor) for key, tensor in origin.items()}
        return {
            key: d.mul_(origin[key].norm(dim=1, keepdim=True) / d.norm(dim=1, keepdim=True))
            for key, d in drawn.items()
        }

    def loss(x: float, y: float) -> float:
        for key, tensor in weights.items():
            torch.add(origin[key], first[key], alpha=x, out=tensor).add_(second[key], alpha=y)
        return float(model(tokens, labels=tokens, use_cache=False).loss)

    axis = np.linspace(-1, 1, SIDE).tolist()
    first, second = direction(), direction()
    for y in axis:
        for x in axis:
            loss(x, y)
    result = measured(start)

    # Now that the clock has stopped, the same code takes lossland's directions.
    import lossland

    report = lossland.open_report("slice.h5")
    for own, given in ((first, report.xdirection), (second, report.ydirection)):
        own |= {key: torch.tensor(given[key]) for key in own}
    return result | {"figures": [loss(axis[column], axis[row]) for row, column in COMPARED]}


def pytorch_top(name: str, products: str) -> Measured:
    import torch
    from transformers import AutoModelForCausalLM

    # The fused attention kernel has no second derivative.
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    tokens, start = torch.from_numpy(np.load("tokens.npy")), time.perf_counter()
    weights = list(model.parameters())
    loss = model(tokens, labels=tokens, use_cache=False).loss
    gradient = torch.autograd.grad(loss, weights, create_graph=True)

    def dot(x: Any, y: Any) -> float:
        return sum(float(a.flatten() @ b.flatten()) for a, b in zip(x, y, strict=True))

    previous, current = None, [torch.randn_like(tensor) for tensor in weights]
    torch._foreach_div_(current, math.sqrt(dot(current, current)))
    along: list[float] = []
    across: list[float] = []
    for _ in range(int(products)):
        product = [
            part.contiguous() for part in torch.autograd.grad(gradient, weights, current, retain_graph=True)
        ]
        along.append(dot(product, current))
        torch._foreach_add_(product, current, alpha=-along[-1])
        if previous:
            torch._foreach_add_(product, previous, alpha=-across[-1])
        across.append(math.sqrt(dot(product, product)))
        torch._foreach_div_(product, across[-1])
        previous, current = current, product
    return measured(start, figures=[np.linalg.eigvalsh(np.diag(along) + np.diag(across[:-1], -1))[-1]])


def race_language(row: str, build: Path, folder: Path) -> str:
    """A line of the table under HEADING. Raises RuntimeError if the two sides disagree."""
    model, job = LANGUAGE_ROWS[row]
    name, folder = LANGUAGE_MODELS[model], folder / model
    folder.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"PYTHONPATH": str(build / "python"), "LOSSLAND_CACHE": str(folder / "cache")}

    def side(*words: Any) -> Measured:
        line = [sys.executable, __file__, *map(str, words)]
        done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(" ".join(done.stderr.split())[-300:])
        return json.loads(done.stdout.splitlines()[-1])

    if not (folder / "tokens.npy").exists():
        side("write_tokens", name)
        # This downloads the model, which no time should include.
        side("with_lossland", name, "open")
    first_opening = ""
    if job == "slice" or not (folder / "cache").exists():
        shutil.rmtree(folder / "cache", ignore_errors=True)
        first_opening = f"{side('with_lossland', name, 'open')['seconds']:.0f}"
    ours = side("with_lossland", name, job)
    theirs = side("pytorch_slice", name) if job == "slice" else side("pytorch_top", name, ours["products"])
    if not np.allclose(ours["figures"], theirs["figures"], rtol=1e-4 if job == "slice" else 2e-3, atol=0):
        raise RuntimeError(f"lossland computed {ours['figures']}, but PyTorch {theirs['figures']}")
    title = LANGUAGE_JOBS[job] + (f", {ours['products']} products" if job == "top" else "")
    cells = [
        ours["seconds"],
        theirs["seconds"],
        theirs["seconds"] / ours["seconds"],
        ours["gigabytes"],
        theirs["gigabytes"],
    ]
    return f"| {model} | {title} | {' | '.join(f'{cell:.1f}' for cell in cells)} | {first_opening} |"


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
