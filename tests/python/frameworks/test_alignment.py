"""Permutations that are planted by hand in PyTorch must be undone exactly."""

import copy
from collections.abc import Callable
from typing import Any

import lossland
import pytest
import torch
from torch import Tensor, nn


def permute(order: Tensor, *targets: Any) -> None:
    """A layer stands for its outputs, and a pair (tensor, axis) for that axis."""
    with torch.no_grad():
        for target in targets:
            if isinstance(target, nn.Module):
                own = [*target.parameters(), *target.buffers()]
                permute(order, *((tensor, 0) for tensor in own if tensor.ndim > 0))
            else:
                target[0].copy_(target[0].index_select(target[1], order))


def nested(outer: Tensor, inner: Callable[[int], Tensor]) -> Tensor:
    parts = [inner(place) for place in range(len(outer))]
    return torch.cat([block * len(part) + part for block, part in zip(outer, parts, strict=True)])


def randomised(model: nn.Module) -> nn.Module:
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor.add_(
                    0.2 * torch.rand_like(tensor)
                    if "running_var" in name
                    else 0.05 * torch.randn_like(tensor)
                )
    return model.eval()


def check_undone(model: nn.Module, twin: nn.Module, inputs: Any, data: Any, groups: int) -> None:
    outputs = [getattr(result, "logits", result) for result in (model(inputs), twin(inputs))]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    result = lossland.from_torch(model, data, engine="native").align(to=twin, progress=False)
    assert (result.groups, result.distance_after) == (groups, 0)
    assert result.distance_before > 1
    assert result.barrier_after == pytest.approx(0, abs=1e-5)
    twin.load_state_dict(result.state_dict())
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), atol=0, rtol=0)


class Images(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.norm = nn.Conv2d(2, 6, 3, padding=1), nn.BatchNorm2d(6)
        self.wide, self.groups = nn.Conv2d(6, 12, 1), nn.GroupNorm(3, 12)
        self.grouped, self.narrow = nn.Conv2d(12, 9, 3, padding=1, groups=3), nn.Conv2d(9, 6, 1)
        self.depthwise = nn.Conv2d(6, 6, 3, padding=1, groups=6)
        self.up, self.head = nn.ConvTranspose2d(6, 4, 3, padding=1), nn.Linear(10 * 9, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.stem(x)).relu()
        x = self.depthwise(x + self.narrow(self.grouped(self.groups(self.wide(x)).tanh()).relu()))
        return self.head(nn.functional.max_pool2d(torch.cat([x, self.up(x)], 1), 3, 2, 1).flatten(1))


def test_convolutions() -> None:
    torch.manual_seed(0)
    model = randomised(Images())
    twin: Any = copy.deepcopy(model)
    stream, up, groups = torch.randperm(6), torch.randperm(4), torch.tensor([2, 0, 1])
    permute(
        stream, twin.stem, twin.norm, twin.narrow, twin.depthwise, (twin.wide.weight, 1), (twin.up.weight, 0)
    )
    permute(up, (twin.up.weight, 1), (twin.up.bias, 0))
    permute(nested(torch.cat([stream, 6 + up]), lambda _: torch.arange(9)), (twin.head.weight, 1))
    within = [torch.randperm(4) for _ in groups]
    permute(nested(groups, within.__getitem__), twin.wide, twin.groups)
    permute(nested(groups, lambda _: torch.randperm(3)), twin.grouped, (twin.narrow.weight, 1))
    for place, order in enumerate(within):
        permute(order, (twin.grouped.weight.data[3 * place : 3 * place + 3], 1))
    x = torch.randn(32, 2, 6, 6)
    check_undone(model, twin, x, (x, torch.randint(3, (32,))), 5)


class Sequences(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(11, 8), nn.LSTM(8, 4, batch_first=True, bidirectional=True)
        self.gru, self.attention = (
            nn.GRU(8, 6, batch_first=True),
            nn.MultiheadAttention(6, 2, batch_first=True),
        )
        self.head = nn.Linear(6, 3)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.gru(self.lstm(self.embedding(tokens))[0])[0]
        return self.head((x + self.attention(x, x, x)[0]).mean(1))


def test_recurrent_layers_and_fused_attention() -> None:
    torch.manual_seed(0)
    model = randomised(Sequences())
    twin: Any = copy.deepcopy(model)

    def permute_units(layer: nn.Module, suffix: str, order: Tensor, gates: int) -> None:
        tensors = [(tensor, 0) for name, tensor in layer.named_parameters() if name.endswith(suffix)]
        permute(nested(torch.arange(gates), lambda _: order), *tensors)
        permute(order, (getattr(layer, f"weight_hh_{suffix}"), 1))

    width, forward, backward, stream = (torch.randperm(size) for size in (8, 4, 4, 6))
    permute(
        width, (twin.embedding.weight, 1), (twin.lstm.weight_ih_l0, 1), (twin.lstm.weight_ih_l0_reverse, 1)
    )
    permute_units(twin.lstm, "l0", forward, 4)
    permute_units(twin.lstm, "l0_reverse", backward, 4)
    permute(torch.cat([forward, 4 + backward]), (twin.gru.weight_ih_l0, 1))
    permute_units(twin.gru, "l0", stream, 3)
    attention = twin.attention
    permute(stream, attention.out_proj, (attention.in_proj_weight, 1), (twin.head.weight, 1))
    keys, values = (nested(torch.tensor([1, 0]), lambda _: torch.randperm(3)) for _ in range(2))
    permute(
        torch.cat([keys, 6 + keys, 12 + values]), (attention.in_proj_weight, 0), (attention.in_proj_bias, 0)
    )
    permute(values, (attention.out_proj.weight, 1))
    tokens = torch.randint(11, (32, 5))
    check_undone(model, twin, tokens, (tokens, torch.randint(3, (32,))), 7)


def test_llama() -> None:
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes: Any = {"vocab_size": 23, "hidden_size": 24, "intermediate_size": 20, "num_hidden_layers": 2}
    sizes |= {
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "tie_word_embeddings": True,
        "use_cache": False,
    }
    model = randomised(LlamaForCausalLM(LlamaConfig(**sizes)))
    twin: Any = copy.deepcopy(model)
    stream = torch.randperm(24)
    permute(stream, (twin.model.embed_tokens.weight, 1), twin.model.norm)
    for layer in twin.model.layers:
        attention, mlp = layer.self_attn, layer.mlp
        readers = attention.q_proj, attention.k_proj, attention.v_proj, mlp.gate_proj, mlp.up_proj
        permute(
            stream, layer.input_layernorm, layer.post_attention_layernorm, attention.o_proj, mlp.down_proj
        )
        permute(stream, *((reader.weight, 1) for reader in readers))
        permute(torch.randperm(20), mlp.gate_proj, mlp.up_proj, (mlp.down_proj.weight, 1))
        # The rotary embedding holds the features of queries and keys in place.
        keys, features = torch.tensor([1, 0]), [torch.randperm(4), torch.randperm(4)]
        queries = nested(keys, lambda _: torch.randperm(3))
        permute(nested(queries, lambda _: torch.arange(4)), attention.q_proj)
        permute(nested(keys, lambda _: torch.arange(4)), attention.k_proj)
        permute(nested(keys, features.__getitem__), attention.v_proj)
        of_heads = [features[head // 3] for head in range(6)]
        permute(nested(queries, of_heads.__getitem__), (attention.o_proj.weight, 1))
    tokens = torch.randint(23, (8, 6))
    check_undone(model, twin, tokens, {"input_ids": tokens, "labels": tokens}, 9)


def test_bert() -> None:
    from transformers import BertConfig, BertForSequenceClassification

    torch.manual_seed(0)
    sizes: Any = {"vocab_size": 23, "hidden_size": 12, "intermediate_size": 20, "num_hidden_layers": 2}
    model = randomised(BertForSequenceClassification(BertConfig(**sizes, num_attention_heads=3)))
    twin: Any = copy.deepcopy(model)
    stream, bert = torch.randperm(12), twin.bert
    tables = [(layer.weight, 1) for layer in bert.embeddings.children() if isinstance(layer, nn.Embedding)]
    permute(stream, *tables, bert.embeddings.LayerNorm, (bert.pooler.dense.weight, 1))
    permute(torch.randperm(12), bert.pooler.dense, (twin.classifier.weight, 1))
    for layer in bert.encoder.layer:
        attention, out = layer.attention.self, layer.attention.output
        readers = attention.query, attention.key, attention.value, layer.intermediate.dense
        permute(stream, out, layer.output, *((reader.weight, 1) for reader in readers))
        permute(torch.randperm(20), layer.intermediate.dense, (layer.output.dense.weight, 1))
        heads = torch.randperm(3)
        permute(nested(heads, lambda _: torch.randperm(4)), attention.query, attention.key)
        permute(nested(heads, lambda _: torch.randperm(4)), attention.value, (out.dense.weight, 1))
    tokens = torch.randint(1, 23, (8, 6))
    mask = (torch.arange(6) < torch.randint(3, 7, (8, 1))).long()
    check_undone(
        model,
        twin,
        tokens,
        {"input_ids": tokens, "attention_mask": mask, "labels": torch.randint(2, (8,))},
        10,
    )


def test_merging_and_connecting_on_both_engines() -> None:
    torch.manual_seed(0)
    a, b = (
        randomised(nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)))
        for _ in "ab"
    )
    x, y = torch.randn(64, 4), torch.randint(3, (64,))
    merged = lossland.from_torch(a, (x, y), engine="native").merge(to=b, repair=True, progress=False)
    result: Any = copy.deepcopy(a)
    result.load_state_dict(merged.state_dict())
    assert nn.functional.cross_entropy(result(x), y).item() == pytest.approx(merged.loss, rel=1e-5)
    torch.testing.assert_close(result[1].running_mean, result[0](x).mean(0))

    land = lossland.from_torch(a, (x, y), engine="torch")
    curve = land.connect(to=b, steps=40, points=5, progress=False)
    assert curve.loss[2] < curve.line.loss[2]
    with pytest.raises(lossland.InputError, match="native engine"):
        land.align(to=b, progress=False)
