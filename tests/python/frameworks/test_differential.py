"""Random models, losses and batchings against PyTorch in float64.

The reference is the loss of all samples at once, written out for each case, and its Hessian is a difference
of gradients. `pytest --draws 1000` draws more cases, and `--first-draw 17 --draws 1` repeats one.
"""

import copy
import random
from collections import Counter
from functools import partial

import lossland
import numpy as np
import torch
from torch import nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

WIDTH = 4


class SavedSlope(torch.autograd.Function):
    """A sine whose backward pass hides its curvature."""

    @staticmethod
    def forward(ctx, x):
        ctx.slope = x.cos()
        return x.sin()

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.slope


class OnceDifferentiable(SavedSlope):
    backward = staticmethod(once_differentiable(SavedSlope.backward))


def under_autocast(net, h):
    with torch.autocast("cpu", torch.bfloat16, enabled=not net.is_reference):
        return net.middle(h).tanh()


MIDDLES = {
    "tanh": lambda net, h: net.middle(h).tanh(),
    "relu": lambda net, h: F.relu(net.middle(h), inplace=True),
    "layer norm": lambda net, h: net.layer_norm(net.middle(h)),
    "batch norm": lambda net, h: F.gelu(net.batch_norm(h.mT).mT),
    "statistics": lambda net, h: ((h - net.mean) / net.deviation).tanh(),
    "lstm": lambda net, h: net.lstm(h)[0],
    "attention": lambda net, h: net.attention(h, h, h, need_weights=False)[0],
    "dropout": lambda net, h: F.dropout(net.middle(h).tanh(), 0.3, net.training),
    "saved slope": lambda net, h: SavedSlope.apply(net.middle(h)),
    "saved slope and relu": lambda net, h: SavedSlope.apply(net.middle(h.relu())),
    "once differentiable": lambda net, h: OnceDifferentiable.apply(net.middle(h)),
    "checkpoint": lambda net, h: (
        net.middle(h) if net.is_reference else checkpoint(net.middle, h, use_reentrant=True)
    ).tanh(),
    "autocast": under_autocast,
    "batch size": lambda net, h: (net.middle(h) * len(h) / 16).tanh(),
    "batch mean": lambda net, h: net.middle(h - h.mean(0)).tanh(),
}
MIXING = ("batch size", "batch mean")


class Net(nn.Module):
    """Maps sequences to `head` of two sets of scores, which have the shape (samples, tokens, outputs)."""

    def __init__(self, stem, middle, outputs, head, own_loss=None):
        super().__init__()
        self.stem_name, self.middle_name, self.head, self.own_loss = stem, middle, head, own_loss
        self.is_reference = False
        self.stem = {
            "linear": partial(nn.Linear, 3, WIDTH),
            "padded": partial(nn.Embedding, 6, WIDTH, padding_idx=0),
            "bag": partial(nn.EmbeddingBag, 6, WIDTH),
        }[stem]()
        self.middle = nn.Linear(WIDTH, WIDTH)
        self.layer_norm, self.batch_norm = nn.LayerNorm(WIDTH), nn.BatchNorm1d(WIDTH)
        self.batch_norm(2 * torch.randn(9, WIDTH) + 1)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True) if middle == "lstm" else None
        if middle == "attention":
            self.attention = nn.MultiheadAttention(WIDTH, 2, 0.1, batch_first=True)
        self.register_buffer("mean", torch.randn(WIDTH))
        self.register_buffer("deviation", torch.rand(WIDTH) + 0.5)
        self.first, self.second = nn.Linear(WIDTH, outputs), nn.Linear(WIDTH, outputs)

    def forward(self, x, labels=None):
        if self.stem_name == "bag":
            h = self.stem(torch.stack([x, (x + 1) % 6], -1).flatten(0, 1)).unflatten(0, x.shape)
        else:
            h = self.stem(x)
        if self.stem_name == "padded" and self.is_reference:
            h = h * (x > 0)[..., None]
        h = MIDDLES[self.middle_name](self, h)
        output = self.head(self.first(h), self.second(h))
        if self.own_loss is None:
            return output
        return {"logits": output, "loss": None if labels is None else self.own_loss(output, labels)}


def token_entropy(output, target, **settings):
    return F.cross_entropy(output.flatten(0, 1), target.flatten(), **settings)


def of_probabilities(p, target):
    return F.nll_loss(p.log(), target)


def classification(rng, n, tokens, classes):
    y, weight = torch.randint(classes, (n,)).sort().values, torch.rand(classes) + 0.1

    def weighted(output, target, **settings):
        return F.cross_entropy(output, target, weight.to(output), **settings)

    def pooled(a, _):
        return a.mean(1)

    summed, smoothed = (
        partial(F.cross_entropy, **s) for s in ({"reduction": "sum"}, {"label_smoothing": 0.2})
    )
    named = rng.choice([None, "cross-entropy"])
    order = list(range(classes))[::-1]
    return y, rng.choice(
        [
            (pooled, rng.choice([named, nn.CrossEntropyLoss(), F.cross_entropy]), F.cross_entropy),
            (lambda a, _: a.softmax(2)[:, -1], named, of_probabilities),
            (lambda a, _: a.softmax(2).mean(1), named, of_probabilities),
            (lambda a, b: (a[:, 0].softmax(1) + b[:, 0].softmax(1)) / 2, named, of_probabilities),
            (
                lambda a, b: torch.stack([a[:, 0].softmax(1), b[:, 1].softmax(1)]).mean(0),
                named,
                of_probabilities,
            ),
            (lambda a, _: a[:, 0].softmax(1)[:, order], named, of_probabilities),
            (lambda a, _: a[:, 0].exp() / a[:, 0].exp().sum(1, keepdim=True), named, of_probabilities),
            (lambda a, _: a[:, 0].log_softmax(1), rng.choice([named, nn.NLLLoss()]), F.nll_loss),
            (lambda a, _: a[:, 0].softmax(1), nn.CrossEntropyLoss(), F.cross_entropy),
            (pooled, nn.NLLLoss(), F.nll_loss),
            (pooled, weighted, weighted),
            (
                pooled,
                partial(weighted, reduction="none"),
                lambda o, t: weighted(o, t, reduction="none").mean(),
            ),
            (pooled, summed, summed),
            (pooled, smoothed, smoothed),
            (pooled, "mse", lambda o, t: F.mse_loss(o, F.one_hot(t, classes).to(o))),
        ]
    )


def tagging(rng, n, tokens, classes):
    y = torch.randint(classes, (n, tokens))
    padded = y.masked_fill(torch.arange(tokens) > torch.randint(1, tokens, (n, 1)), -100)
    one_hot = F.one_hot(y, classes).mT.float()
    # The first samples have no label 0, so ignoring it makes no difference to them.
    late_zeros = torch.cat([y[: n // 2].clamp_min(1), y[n // 2 :]]).index_fill(1, torch.tensor([1]), 1)
    ignoring = partial(token_entropy, ignore_index=0)

    def masked(output, target):
        losses = F.cross_entropy(output.mT, target, reduction="none")
        return (losses * (target > 0)).sum() / (target > 0).sum()

    def shifted(output, target):
        return token_entropy(output[:, :-1], target[:, 1:])

    def ctc(output, target):
        lengths = [[length] * len(output) for length in (tokens, 1)]
        return F.ctc_loss(output.log_softmax(2).transpose(0, 1), target[:, 1:2], *lengths)

    own = rng.choice([token_entropy, shifted, ignoring, masked, partial(token_entropy, label_smoothing=0.1)])
    return rng.choice(
        [
            (padded, (lambda a, _: a, None, token_entropy)),
            (padded, (lambda a, _: a.mT, rng.choice([None, nn.CrossEntropyLoss()]), F.cross_entropy)),
            (padded, (lambda a, _: a.softmax(2).permute(0, 2, 1), None, of_probabilities)),
            (one_hot, (lambda a, _: a.mT, rng.choice(["cross-entropy", F.cross_entropy]), F.cross_entropy)),
            (late_zeros, (lambda a, _: a, ignoring, ignoring)),
            (late_zeros, (lambda a, _: a, masked, masked)),
            (late_zeros, (lambda a, _: a, ctc, ctc)),
            (late_zeros, (lambda a, _: a, "own", own)),
            (padded, (lambda a, _: a, "own", rng.choice([token_entropy, shifted]))),
        ]
    )


def binary(rng, n, tokens, classes):
    y = torch.randint(2, (n,)).to(rng.choice([torch.long, torch.float]))
    named = rng.choice([None, "binary-cross-entropy"])

    def entropy(p, target):
        return F.binary_cross_entropy(p.flatten(), target.to(p))

    def from_logits(z, target):
        return entropy(z.sigmoid(), target)

    def both(a, _):
        p = a[:, 0, :1].sigmoid()
        return torch.cat([1 - p, p], 1)

    return y, rng.choice(
        [
            (
                lambda a, _: a[:, 0, :1],
                rng.choice(["binary-cross-entropy", nn.BCEWithLogitsLoss()]),
                from_logits,
            ),
            (lambda a, _: 0.01 * a[:, 0, 0] + 0.5, "binary-cross-entropy", from_logits),
            (lambda a, _: a.sigmoid()[:, 0, 0], named, entropy),
            (lambda a, _: a.sigmoid().mean((1, 2)), named, entropy),
            (lambda a, _: a.softmax(2)[:, 0, 1], named, entropy),
            (lambda a, b: 0.25 * a[:, 0, :1].sigmoid() + 0.75 * b[:, 0, :1].sigmoid(), named, entropy),
            (both, None, lambda p, t: of_probabilities(p, t.long())),
        ]
    )


def regression(rng, n, tokens, classes):
    column, flat = (lambda a, _: a.mean(1)[:, :1]), (lambda a, _: a.mean(1)[:, 0])
    head, y = rng.choice([(column, torch.randn(n)), (flat, torch.randn(n, 1)), (column, torch.randn(n, 1))])

    def aligned(loss):
        return lambda output, target: loss(output.flatten(), target.flatten())

    def squares(output, target):
        return (output - target).square()

    def total(output, target):
        return squares(output, target).sum()

    def root(output, target):
        return squares(output, target).mean().sqrt()

    return y, rng.choice(
        [
            (head, rng.choice([None, "mse", nn.MSELoss(), squares, "own"]), aligned(F.mse_loss)),
            (head, nn.SmoothL1Loss(), aligned(F.smooth_l1_loss)),
            (head, total, aligned(total)),
            (head, root, aligned(root)),
        ]
    )


def penalty(model, x):
    x = x.to(model.middle.weight.dtype).clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return (slope.flatten(1).norm(dim=1) - 1).square().mean()


def batched(rng, x, y, own, whole):
    """With `whole`, only in ways that leave the loss of all samples at once as the one meaning."""
    form = (lambda x, y: {"x": x, "labels": y}) if own else (lambda x, y: (x, y))
    way, size = (
        rng.choice(["arrays"] if whole else ["arrays", "loader", "uneven"]),
        rng.choice([1, 2, 5, 8, 256]),
    )
    if way == "arrays":
        return way, {"data": form(x, y), "batch_size": size}
    if way == "loader":
        return way, {"data": [form(*batch) for batch in DataLoader(TensorDataset(x, y), size)]}
    cuts = sorted(rng.sample(range(1, len(x)), 3))
    return way, {
        "data": [form(*pair) for pair in zip(x.tensor_split(cuts), y.tensor_split(cuts), strict=True)]
    }


def drawn(seed):
    """A description, a model, the arguments of from_torch(), and the reference loss of a float64 model."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    n, tokens, classes = rng.randint(9, 24), rng.randint(3, 4), rng.randint(2, 4)
    engine, dtype = rng.choice([None, None, "torch"]), rng.choice([torch.float32, torch.float64])
    if rng.random() < 0.05:
        middle = rng.choice(["tanh", "layer norm", "batch norm"])
        model, x = Net("linear", middle, 1, lambda a, _: a.tanh()).to(dtype), torch.randn(n, tokens, 3)
        return f"gradient penalty, {middle}", model, {"closure": partial(penalty, x=x)}, partial(penalty, x=x)

    stem, middle = rng.choice(["linear", "linear", "padded", "bag"]), rng.choice([*MIDDLES, "tanh", "relu"])
    task = rng.choice([classification, tagging, binary, regression])
    y, (head, loss, reference) = task(rng, n, tokens, classes)
    x = torch.randn(n, tokens, 3) if stem == "linear" else torch.randint(6, (n, tokens))
    own = isinstance(loss, str) and loss == "own"
    model = Net(
        stem, middle, classes, head, (F.mse_loss if task is regression else reference) if own else None
    )
    if stem == "padded":
        x[: n // 2].clamp_(min=1)
    if rng.random() < 0.1:
        nn.init.zeros_(model.first.weight)
    way, arguments = batched(rng, x, y, own, middle in MIXING or getattr(loss, "__name__", "") == "root")

    def reference_loss(twin):
        twin.own_loss = None
        return reference(
            twin(x.double() if stem == "linear" else x), y.double() if y.is_floating_point() else y
        )

    description = (
        f"{task.__name__} line {head.__code__.co_firstlineno}, {stem}, {middle}, {loss}, {way}, {dtype}"
    )
    return (
        description,
        model.to(dtype),
        arguments | {"loss": None if own else loss, "engine": engine},
        reference_loss,
    )


def reference_values(model, loss_of, vector, step=1e-6):
    twin = copy.deepcopy(model).double().eval()
    twin.is_reference, weights = True, list(twin.parameters())
    point = nn.utils.parameters_to_vector(weights).detach()

    def at(moved):
        nn.utils.vector_to_parameters(moved, weights)
        loss = loss_of(twin)
        parts = torch.autograd.grad(loss, weights, materialize_grads=True)
        return loss.item(), torch.cat([part.flatten() for part in parts]).numpy()

    above, below = (at(point + sign * step * torch.from_numpy(vector))[1] for sign in (1, -1))
    return *at(point), (above - below) / (2 * step)


def outcome_of(seed):
    description, model, arguments, loss_of = drawn(seed)
    vector = np.random.default_rng(seed).normal(size=sum(tensor.numel() for tensor in model.parameters()))
    vector /= np.linalg.norm(vector)
    expected = reference_values(model, loss_of, vector)
    try:
        land = lossland.from_torch(model, **arguments)
        gradient = np.concatenate([part.ravel() for part in land.gradient().values()])
        found = land.loss(), gradient, land.hessian() @ vector
    except lossland.InputError as error:
        return "refused", f"{seed}: {description}: {error}"
    for name, mine, right in zip(("loss", "gradient", "product"), found, expected, strict=True):
        if not np.linalg.norm(mine - right) <= 1e-4 * np.linalg.norm(right) + 1e-8:
            distance = np.linalg.norm(mine - right) / np.linalg.norm(right)
            return (
                "wrong",
                f"{seed}: {description}: the {land.engine} engine's {name} is off by {distance:.2g}",
            )
    return land.engine, ""


def test_each_draw_is_right_or_refused(pytestconfig):
    first, draws = pytestconfig.getoption("first_draw"), pytestconfig.getoption("draws")
    outcomes = [outcome_of(seed) for seed in range(first, first + draws)]
    counts = Counter(kind for kind, _ in outcomes)
    print(dict(counts), *(f"{kind} {text}" for kind, text in outcomes if text), sep="\n")
    assert counts["wrong"] == 0
    assert counts["refused"] < 0.05 * draws
