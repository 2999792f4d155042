"""The networks of the race, in PyTorch. Every contender runs a translation of these."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class Mean(nn.Module):
    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes = axes

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(self.axes)


class Tokens(nn.Module):
    """The cells of an image as a sequence, with a learned position."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.position = nn.Parameter(0.1 * torch.randn(count, width))

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(2).transpose(1, 2) + self.position


class Attention(nn.Module):
    """From queries, keys and values side by side. The fused kernel has no second derivative."""

    def __init__(self, heads: int, width: int, causal: bool = False) -> None:
        super().__init__()
        self.heads, self.width, self.causal, self.fused = heads, width, causal, True

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = x.reshape(-1, x.shape[1], 3, self.heads, self.width).permute(2, 0, 3, 1, 4).unbind(0)
        if self.fused:
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        else:
            scores = q @ k.transpose(2, 3) * self.width**-0.5
            if self.causal:
                scores = scores + torch.full(scores.shape[2:], -math.inf, device=x.device).triu(1)
            mixed = scores.softmax(-1) @ v
        return mixed.transpose(1, 2).flatten(2)


class Rows(nn.Module):
    """An LSTM's last state after reading an image row by row."""

    def __init__(self, columns: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(columns, width, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x.flatten(1, 2))[0][:, -1]


class LanguageModel(nn.Module):
    """GPT-2: the table that embeds the tokens also scores them."""

    def __init__(self, vocabulary: int, positions: int, width: int, body: nn.Module) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.position = nn.Parameter(0.02 * torch.randn(positions, width))
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        embedded = functional.embedding(x, self.table) + self.position[: x.shape[1]]
        return self.body(embedded) @ self.table.T


def normed(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def dense(*sizes: int) -> list[nn.Module]:
    pairs = zip(sizes, sizes[1:], strict=False)
    return [nn.Flatten(), *(layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU()))][:-1]


def pooled(inputs: int, outputs: int, size: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size), nn.ReLU(), nn.MaxPool2d(2))


def residual_blocks(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width, wider in zip(widths, widths[1:], strict=False):
        body = nn.Sequential(normed(width, wider, 3, wider // width), nn.ReLU(), normed(wider, wider, 3))
        layers += [Residual(body, normed(width, wider, 1, 2) if wider > width else None), nn.ReLU()]
    return layers


def resnet20() -> list[nn.Module]:
    blocks = residual_blocks(16, 16, 16, 16, 32, 32, 32, 64, 64, 64)
    return [normed(1, 16, 3), nn.ReLU(), *blocks, Mean(2, 3), nn.Linear(64, 10)]


def resnet18() -> list[nn.Module]:
    blocks = residual_blocks(64, 64, 64, 128, 128, 256, 256, 512, 512)
    return [normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks, Mean(2, 3), nn.Linear(512, 1000)]


def transformer(blocks: int, heads: int, width: int, causal: bool = False) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for _ in range(blocks):
        attention, gelu = Attention(heads, width // heads, causal), nn.GELU("tanh" if causal else "none")
        mixing = [nn.Linear(width, 3 * width), attention, nn.Linear(width, width)]
        widening = [nn.Linear(width, 4 * width), gelu, nn.Linear(4 * width, width)]
        layers += [Residual(nn.Sequential(nn.LayerNorm(width), *part)) for part in (mixing, widening)]
    return [*layers, nn.LayerNorm(width)]


def vision_transformer() -> list[nn.Module]:
    return [nn.Conv2d(1, 64, 4, 4), Tokens(49, 64), *transformer(4, 4, 64), Mean(1), nn.Linear(64, 10)]


def distilgpt2() -> list[nn.Module]:
    return [LanguageModel(50257, 1024, 768, nn.Sequential(*transformer(6, 12, 768, causal=True)))]


def depthwise() -> list[nn.Module]:
    layers = [normed(1, 24, 3), nn.ReLU()]
    for width, wider, stride in ((24, 48, 2), (48, 48, 1), (48, 96, 2), (96, 96, 1)):
        layers += [normed(width, width, 3, stride, width), nn.ReLU(), normed(width, wider, 1), nn.ReLU()]
    return [*layers, Mean(2, 3), nn.Linear(96, 10)]


def convolution_1d() -> list[nn.Module]:
    first, second = nn.Conv1d(1, 20, 9, 2), nn.Conv1d(20, 36, 7, 2)
    return [nn.Flatten(2), first, nn.ReLU(), second, nn.ReLU(), Mean(2), nn.Linear(36, 10)]


@dataclass(frozen=True)
class Entry:
    layers: Callable[[], list[nn.Module]]
    samples: int
    # Of lossland's eigenvalue search. A fixed number gives the same eigenvector in every run.
    products: int
    # Of one sample. A single axis is a sequence of tokens, each with a label.
    shape: tuple[int, ...] = (1, 28, 28)
    classes: int = 10

    @property
    def is_large(self) -> bool:
        return self.samples < 128


MODELS = {
    "mlp": Entry(lambda: dense(784, 200, 200, 10), 8192, 80),
    "lenet": Entry(lambda: [pooled(1, 6, 5), pooled(6, 16, 5), *dense(256, 120, 84, 10)], 4096, 50),
    "resnet20": Entry(resnet20, 256, 24),
    "vit": Entry(vision_transformer, 256, 24),
    "odd-channels": Entry(lambda: [pooled(1, 13, 3), pooled(13, 37, 4), *dense(925, 51, 10)], 2048, 24),
    "depthwise": Entry(depthwise, 512, 30),
    "conv1d": Entry(convolution_1d, 1024, 40),
    "lstm": Entry(lambda: [Rows(28, 128), nn.Linear(128, 10)], 512, 40),
    "resnet18-4": Entry(resnet18, 4, 24, (3, 224, 224), 1000),
    "resnet18-64": Entry(resnet18, 64, 6, (3, 224, 224), 1000),
    "distilgpt2-4": Entry(distilgpt2, 4, 16, (32,), 50257),
    "distilgpt2-64": Entry(distilgpt2, 64, 4, (32,), 50257),
}
