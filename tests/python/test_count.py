"""`layerwatt.count`: exact MACs and memory, with the model left as it was."""

import contextlib
import copy
import dataclasses
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import layerwatt
from layerwatt import count
from support import Fn, calls_of, mlp

aten = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore")


def x(*shape, grad=False, device="cpu"):
    return torch.randn(shape, requires_grad=grad, device=device)


def both(model, *args):
    counts = count(model, args, backward=True)
    assert counts.uncounted == []
    return counts.macs, counts.backward_macs


def layers(counts):
    return {row["name"]: row for row in counts.to_dict()["layers"]}


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("build", "shapes", "forward", "backward"),
    [
        (lambda: nn.Linear(64, 256), [(1, 22528, 64)], 369_098_752, 738_197_504),
        (
            lambda: Fn(functional.scaled_dot_product_attention),
            [(1, 12, 64, 64)] * 3,
            6_291_456,
            12_582_912,
        ),
        (lambda: nn.LSTM(32, 64), [(10, 1, 32)], 245_760, 475_136),
        (lambda: nn.GRU(32, 64), [(10, 1, 32)], 184_320, 356_352),
        (lambda: nn.ConvTranspose2d(16, 8, 4, 2, 1), [(1, 16, 8, 8)], 131_072, 262_144),
        (lambda: nn.Conv2d(32, 32, 3, padding=1, groups=32), [(1, 32, 8, 8)], 18_432, 36_864),
        (lambda: Fn(lambda a, b: torch.einsum("bij,jk->bik", a, b)), [(2, 3, 4), (4, 5)], 120, 240),
        (lambda: Fn(lambda a, b: a @ b), [(2, 3, 4), (4, 5)], 120, 240),
        (lambda: Fn(functional.conv1d), [(2, 3, 8), (5, 3, 3)], 540, 1080),
        (lambda: nn.Bilinear(3, 4, 5), [(2, 3), (2, 4)], 120, 360),
    ],
)
def test_known_counts(build, shapes, forward, backward, device):
    inputs = [x(*shape, grad=True, device=device) for shape in shapes]
    assert both(build().to(device), *inputs) == (forward, backward)


def test_vector_and_sparse_products():
    assert count(Fn(torch.mv), (x(3, 4), x(4))).macs == 12
    assert count(Fn(torch.dot), (x(4), x(4))).flops == 8
    assert count(Fn(torch.addbmm), (x(3, 5), x(2, 3, 4), x(2, 4, 5))).macs == 120
    assert count(Fn(torch.sparse.mm), (torch.eye(7).to_sparse(), x(7, 3))).macs == 21


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("training", [True, False])
def test_every_mode_gives_the_same_count(mode, training):
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    stack = nn.TransformerEncoder(layer, 2).train(training)
    with mode():
        padding = {"src_key_padding_mask": torch.arange(16)[None] > 9}
        assert count(layer.train(training), (x(1, 16, 64),)).macs == 557_056
        counts = count(stack, (x(1, 16, 64),), padding, backward=True)
    assert layers(counts)["layers.1"]["macs"] == 557_056
    assert layers(counts)["layers.1"]["backward_macs"] == 2 * 557_056
    assert layers(counts)["layers.0.linear1"]["macs"] == 16 * 64 * 128


def test_a_forward_that_enters_inference_mode_itself():
    linear = nn.Linear(4, 8)
    assert count(Fn(torch.inference_mode()(linear), linear=linear), (x(2, 3, 4),)).macs == 192


def test_a_forward_that_takes_gradients_itself():
    linear = nn.Linear(4, 8)
    model = Fn(torch.func.grad(lambda a: linear(a).sum()), linear=linear)
    row = count(model, (x(2, 4),)).to_dict()
    assert (row["macs"], row["saved_bytes"]) == (128, None)


def test_the_fused_transformer_operators():
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval()
    attention = layer.self_attn
    weights = (attention.in_proj_weight, attention.in_proj_bias, *attention.out_proj.parameters())
    rest = [
        one
        for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2)
        for one in part.parameters()
    ]
    whole = Fn(
        lambda a: torch._transformer_encoder_layer_fwd(
            a, 64, 4, *weights, False, False, 1e-5, *rest
        )
    )
    part = Fn(lambda a: torch._native_multi_head_attention(a, a, a, 64, 4, *weights))
    with torch.no_grad():
        assert count(whole, (x(1, 16, 64),)).macs == 557_056
        assert count(part, (x(1, 16, 64),)).macs == 557_056 - 2 * 16 * 64 * 128


@pytest.mark.parametrize(
    "kernel",
    [
        lambda *qkv: aten._scaled_dot_product_flash_attention(*qkv)[0],
        lambda *qkv: aten._scaled_dot_product_efficient_attention(*qkv, None, True)[0],
        pytest.param(
            lambda *qkv: aten._scaled_dot_product_cudnn_attention(*qkv, None, True)[0],
            marks=pytest.mark.skipif(torch.__version__ < "2.5", reason="an older schema"),
        ),
        lambda *qkv: aten._flash_attention_forward(
            *(one.transpose(1, 2) for one in qkv), None, None, 8, 24, 0.0, False, False
        )[0],
    ],
)
def test_the_cuda_attention_operators_by_their_shapes(kernel):
    inputs = [x(2, 4, length, 16, grad=True, device="meta") for length in (8, 24, 24)]
    assert both(Fn(kernel), *inputs) == (2 * 2 * 4 * 8 * 24 * 16, 4 * 2 * 4 * 8 * 24 * 16)


@given(st.data())
def test_recurrent_counts_do_not_depend_on_the_kernel(data):
    sizes, flags = st.integers(1, 3), st.booleans()
    depth, steps, batch = (data.draw(sizes) for _ in range(3))
    bias, two_way, grad, frozen = (data.draw(flags) for _ in range(4))
    model = nn.LSTM(5, 7, depth, bias=bias, bidirectional=two_way)
    model.weight_ih_l0.requires_grad_(not frozen)
    fused = both(model, x(steps, batch, 5, grad=grad))
    with torch.backends.mkldnn.flags(enabled=False):
        assert both(model, x(steps, batch, 5, grad=grad)) == fused


@given(st.data())
def test_a_convolution_counts_the_products_that_it_sums(data):
    groups, inputs, outputs, kernel, stride = (data.draw(st.integers(1, 3)) for _ in range(5))
    kind = data.draw(st.sampled_from([nn.Conv1d, nn.Conv3d, nn.ConvTranspose2d]))
    model = kind(groups * inputs, groups * outputs, kernel, stride, groups=groups, bias=False)
    nn.init.ones_(model.weight)
    ones = torch.ones(2, groups * inputs, *[4] * (model.weight.dim() - 2))
    products = model(ones).sum().item()
    assert both(model, ones) == (products, products)


def test_quantised_layers():
    quantized = torch.ao.nn.quantized
    image = torch.quantize_per_tensor(x(1, 4, 8, 8), 0.1, 0, torch.quint8)
    assert count(quantized.Conv2d(4, 6, 3, groups=2), (image,)).macs == 36 * 6 * 2 * 9
    assert count(quantized.Linear(8, 5), (image,)).macs == 32 * 8 * 5
    assert count(quantized.dynamic.Linear(8, 5), (x(3, 8),)).macs == 120
    assert count(quantized.dynamic.LSTM(32, 64), (x(10, 1, 32),)).macs == 245_760


EXACT = {
    "resnet18": (1_814_073_344, 3_510_132_736),
    "mobilenet_v2": (300_774_272, 590_710_528),
    "vit_b_16": (17_563_828_224, None),
    "swin_t": (4_490_566_656, None),
}
PUBLISHED = (
    "alexnet vgg11 vgg16_bn resnet50 resnext50_32x4d wide_resnet50_2 squeezenet1_1 googlenet "
    "shufflenet_v2_x1_0 mobilenet_v3_small mnasnet1_0 efficientnet_b0 convnext_tiny"
)


@pytest.mark.parametrize("name", [*EXACT, *PUBLISHED.split()])
def test_torchvision_publishes_the_same_counts(name):
    options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    with torch.device("meta"):
        model = torchvision.models.get_model(name, **options).eval()
    forward, backward = EXACT.get(name, (None, None))
    counts = count(model, (x(1, 3, 224, 224),), backward=backward is not None)
    published = torchvision.models.get_model_weights(name).DEFAULT.meta
    assert round(counts.macs / 1e9, 3) == published["_ops"]
    assert (counts.params, counts.uncounted) == (published["num_params"], [])
    assert (counts.macs, counts.backward_macs) == (forward or counts.macs, backward)


def test_a_wide_language_model_on_meta():
    transformers = pytest.importorskip("transformers")
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1))
    tokens = torch.zeros(1, 2048, dtype=torch.long)
    counts = count(model, (), {"input_ids": tokens, "attention_mask": tokens + 1})
    block = 2048 * (4 * 4096**2 + 3 * 4096 * 11008 + 2 * 2048 * 4096)
    assert layers(counts)["model.layers.0"]["macs"] == block
    assert counts.uncounted == []


def test_tied_weights_count_once_and_their_macs_at_each_use():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    model[1].weight = model[0].weight
    model.append(model[0])
    counts = count(model, (x(1, 4),))
    rows = layers(counts)
    assert (counts.params, counts.macs, rows[""]["parameter_bytes"]) == (16, 48, 64)
    assert [(row["calls"], row["params"]) for row in rows.values()] == [(1, 16), (2, 16), (1, 16)]


def test_a_rule_for_a_layer_replaces_the_count_inside_it():
    model = nn.Sequential(nn.Sequential(nn.Linear(4, 4), Fn(torch.fft.fft)), Fn(torch.abs), mlp())
    rules = {model[0]: lambda module, args, kwargs, output: (100 * len(args[0]), 7)}
    counts = count(model, (x(3, 4),), backward=True, rules=rules)
    assert (counts.macs, counts.backward_macs, counts.uncounted) == (300 + 144, 7 + 288, [])
    assert count(mlp(), (x(3, 4),), rules={nn.Linear: lambda *_: 5}).macs == 10


def test_an_operator_without_a_rule_is_listed_until_it_has_one():
    model = nn.Sequential(nn.Linear(4, 8), Fn(torch.fft.rfft))
    counts = count(model, (x(1, 4),))
    assert (counts.macs, counts.uncounted) == (32, ["aten::_fft_r2c"])
    assert [row["complete"] for row in layers(counts).values()] == [False, True, False]
    assert "incomplete" in str(counts)
    for key in ("aten::_fft_r2c", aten._fft_r2c, aten._fft_r2c.default):
        counts = count(model, (x(1, 4),), rules={key: lambda args, *_: 3 * args[0].numel()})
        assert (counts.macs, counts.to_dict()["complete"]) == (56, True)


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_trades_saved_bytes_for_recomputed_macs(reentrant):
    body = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2), nn.Tanh())
    model = Fn(lambda a: checkpoint(body, a, use_reentrant=reentrant), body=body)
    row = layers(count(model, (x(3, 4, grad=True),), backward=True))[""]
    assert (row["macs"], row["recompute_macs"], row["backward_macs"]) == (144, 144, 288)
    assert row["saved_bytes"] == 3 * 4 * 4
    assert body[0].weight.grad is None


def test_memory_counts_each_storage_once():
    model = mlp()
    model[2].bias.requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters())
    rows = layers(count(model, (x(5, 4),), optimizer=optimizer))
    # The in-place ReLU returns, and saves, the same 160 bytes that the last layer saves.
    assert [row["output_bytes"] for row in rows.values()] == [200, 160, 160, 40]
    assert [row["saved_bytes"] for row in rows.values()] == [240, 80, 160, 160]
    assert (rows["2"]["parameter_bytes"], rows["2"]["gradient_bytes"]) == (72, 64)
    assert rows["2"]["optimizer_bytes"] == 2 * 64 + 4
    assert rows["1"]["elementwise"] == 40
    assert not optimizer.state
    model(x(5, 4)).sum().backward()
    optimizer.step()
    assert layers(count(model, (x(5, 4),), optimizer=optimizer)) == rows
    with torch.no_grad():
        row = count(model, (x(5, 4),)).to_dict()
    assert row["saved_bytes"] is row["optimizer_bytes"] is row["backward_macs"] is None


class Restless(nn.Module):
    def __init__(self, outsider):
        super().__init__()
        self.table = nn.Embedding(5, 4, max_norm=0.1)
        self.body = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.LazyLinear(4))
        self.normed = nn.utils.spectral_norm(nn.Linear(4, 4))
        self.through = lambda a: self.normed(a) * outsider[0]
        self.lock, self.seen, self.calls = threading.Lock(), [], 0

    def forward(self, a, *, index):
        self.calls += 1
        self.seen.append(random.random())
        return {"out": self.through(self.body(a.relu_() + self.table(index)))}


def test_everything_is_left_as_it_was():
    outsider = x(4, grad=True)
    model, batch = Restless([outsider]), x(3, 4)
    model.table.weight.grad = torch.ones(5, 4)

    def state():
        tensors = [one for one in model.state_dict().values() if not nn.parameter.is_lazy(one)]
        tensors += [batch, model.table.weight.grad, torch.get_rng_state()]
        return [one.tolist() for one in tensors], random.getstate(), model.calls, list(model.seen)

    before, call = state(), nn.Module.__call__
    counts = count(model, (batch,), {"index": torch.arange(3)}, backward=True)
    assert (layers(counts)["body.2"]["macs"], layers(counts)["body.2"]["params"]) == (48, 20)
    with pytest.raises(RuntimeError):
        count(model, (batch[:2],), {"index": torch.arange(3)})
    assert state() == before
    assert outsider.grad is model.normed.bias.grad is None
    assert nn.Module.__call__ is call
    assert model.body[2].has_uninitialized_params()
    assert model(batch, index=torch.arange(3))["out"].shape == (3, 4)


@pytest.mark.parametrize(
    "draw", [random.random, lambda: torch.rand(1, dtype=torch.float64).item(), numpy.random.rand]
)
def test_another_threads_draws_are_not_repeated(draw):
    draws = []

    def forward(a):
        pool.submit(lambda: draws.append(draw())).result()
        return functional.dropout(a) + torch.randn_like(a) + torch.rand(1)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        count(Fn(forward), (x(4),))
    assert draw() != draws[0]


def test_torchs_generator_stays_where_it_was_beside_a_busy_thread():
    def forward(a):
        pool.submit(int).result()
        return functional.dropout(a) + torch.randn_like(a) + torch.randint(3, (4,))

    batch, before = x(4), torch.get_rng_state()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        count(Fn(forward), (batch,))
    assert torch.equal(torch.get_rng_state(), before)


def test_another_thread_still_compiles_meanwhile():
    graphs = []
    torch._dynamo.reset()
    theirs, ours = (
        torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)
        for function in (lambda a: a.sin(), lambda a: a @ a)
    )
    with ThreadPoolExecutor(1) as pool:
        model = Fn(lambda a: (pool.submit(theirs, torch.ones(2)).result(), ours(a)))
        assert (count(model, (x(2, 2),)).macs, len(graphs)) == (8, 1)
    ours(x(2, 2))
    assert len(graphs) == 2


def test_arrays_slots_and_class_attributes_are_left_as_they_were():
    @dataclasses.dataclass(slots=True)
    class Cache:
        keys: torch.Tensor

    class Keeper(nn.Linear):
        table = torch.ones(1)

        def forward(self, a, cache):
            self.heat *= 0.5
            Keeper.table = cache.keys = torch.cat([cache.keys, a])
            return super().forward(a)

    for device in ("cpu", "meta"):
        model, cache = Keeper(4, 4, device=device), Cache(torch.ones(0, 4))
        model.heat = numpy.ones(1)
        assert count(model, (x(2, 4), cache)).macs == 32
        assert (model.heat[0], len(cache.keys), Keeper.table.tolist()) == (1, 0, [1])


def test_autocasts_cache_keeps_no_weight_without_a_gradient():
    outsider = [nn.Parameter(x(4, 4))]
    model = Fn(lambda a: a @ outsider[0])
    with torch.autocast("cpu"):
        with torch.no_grad():
            count(model, (x(2, 4),))
        assert model(x(2, 4)).requires_grad


def test_a_compiled_model_is_counted_and_still_compiles():
    graphs = []
    torch._dynamo.reset()
    compiled = torch.compile(mlp(), backend=lambda graph, _: graphs.append(graph) or graph)
    assert layers(count(compiled, (x(1, 4),)))["2"]["macs"] == 16
    compiled(x(1, 4))
    assert len(graphs) == 1


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_a_scripted_model():
    model = torch.jit.script(nn.Sequential(nn.BatchNorm1d(4), mlp()))
    before = copy.deepcopy(model.state_dict())
    assert both(model, x(2, 4)) == (96, 192)
    assert count(model, (x(2, 4),)).params == 66
    assert all(torch.equal(before[name], one) for name, one in model.state_dict().items())
    assert all(one.grad is None for one in model.parameters())


def test_a_profile_does_not_see_a_count():
    model = mlp()
    with layerwatt.profile() as run:
        assert both(model, x(1, 4)) == (48, 64)
    assert calls_of(run) == {}


def test_the_table_keeps_names_as_text():
    model = nn.Sequential()
    model.add_module("a\n\x1b[31m", nn.Linear(1000, 2000))
    table = count(model, (x(1, 1000),)).table(ascii=True)
    assert "2,000,000" in table.splitlines()[3]
    assert "\x1b" not in table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"args": torch.ones(4)}, r"\(x,\)"),
        ({"model": len}, "Module"),
        ({"model": nn.BatchNorm1d(4)}, r"model\.eval\(\)"),
        ({"kwargs": True}, "backward=True"),
        ({"rules": {"fc": len}}, "aten::mm"),
        ({"rules": {nn.Linear: 3}}, "function"),
        ({"rules": {nn.Linear: lambda *_: -1}}, "Linear gave -1"),
        ({"model": Fn(torch.mm), "args": (x(2**22, 2**22, device="meta"),) * 2}, "2\\^64"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        count(**{"model": mlp(), "args": (x(1, 4),), **arguments})


@pytest.mark.parametrize("function", [lambda a: a if a.sum() > 0 else -a, torch.nonzero])
def test_a_meta_model_that_needs_values_says_so(function):
    with pytest.raises(RuntimeError, match="real device"):
        count(Fn(function), (x(4, device="meta"),))


def test_a_layer_without_a_bias():
    counts = layerwatt.count(nn.Linear(4, 8, bias=False), (torch.ones(4),))
    assert (counts.macs, counts.params) == (32, 32)
