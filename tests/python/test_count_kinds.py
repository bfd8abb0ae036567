"""Unusual weights and kernels, which `count()` and a profile must both get right."""

import types

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import layerwatt
from support import Fn, rows_of

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["count", "profile"])
def measure(request):
    """Gives a model's figures for one call, with the keys of `count()`."""

    def counted(model, *args, backward=False):
        return layerwatt.count(model, args, backward=backward).to_dict()

    def profiled(model, *args, backward=False):
        with layerwatt.profile(model) as run:
            output = model(*args)
            if backward:
                (output.values() if output.is_nested else output).sum().backward()
        rows = {phase: row for (name, phase), row in rows_of(run).items() if not name}
        return rows["forward"] | {
            "backward_macs": rows["backward"]["macs"] if backward else None,
            "complete": all(row["macs_basis"] == "counted" for row in rows.values()),
        }

    return counted if request.param == "count" else profiled


def work(row):
    assert row["complete"], row.get("uncounted")
    return row["macs"], row["backward_macs"]


def weights(row):
    return row["params"], row["parameter_bytes"]


def test_torchs_quantised_layers(measure):
    quantized = torch.ao.nn.quantized
    image = torch.quantize_per_tensor(torch.ones(1, 4, 8, 8), 0.1, 0, torch.quint8)
    row = measure(quantized.Conv2d(4, 6, 3, groups=2), image)
    assert (work(row), weights(row)) == ((36 * 108, None), (114, 108 + 4 * 6))
    row = measure(quantized.dynamic.Linear(8, 5, dtype=torch.float16), torch.ones(3, 8))
    assert (work(row), weights(row)) == ((120, None), (45, 2 * 40 + 4 * 5))
    row = measure(quantized.dynamic.LSTM(32, 64), torch.ones(10, 1, 32))
    assert (work(row), weights(row)) == ((245_760, None), (24_576 + 512, 24_576 + 4 * 512))
    assert weights(measure(quantized.Embedding(10, 8), torch.arange(3))) == (80, 80)


def test_weights_that_other_libraries_pack_or_shard(measure):
    """These are stand-ins, with the attributes of bitsandbytes, GPTQ and DeepSpeed."""
    four_bits = nn.Parameter(torch.zeros(64, 1, dtype=torch.uint8), requires_grad=False)
    four_bits.quant_state = types.SimpleNamespace(shape=torch.Size((8, 16)), absmax=torch.ones(2))
    assert weights(measure(Fn(torch.abs, weight=four_bits), torch.ones(1))) == (128, 64 + 8)

    gptq = Fn(torch.abs, in_features=16, out_features=8)
    gptq.register_buffer("qweight", torch.zeros(2, 8, dtype=torch.int32))
    gptq.register_buffer("scales", torch.ones(1, 8, dtype=torch.float16))
    assert weights(measure(gptq, torch.ones(1))) == (128, 64 + 16)

    sharded = nn.Parameter(torch.empty(0))
    sharded.ds_numel, sharded.ds_tensor = 128, torch.ones(32)
    assert weights(measure(Fn(torch.abs, weight=sharded), torch.ones(1))) == (128, 128)


def test_a_sparse_weight_takes_its_values_and_indices(measure):
    weight = nn.Parameter(torch.eye(7).to_sparse())
    model = Fn(lambda x: torch.sparse.mm(model.weight, x), weight=weight)
    with torch.no_grad():
        row = measure(model, torch.ones(7, 3))
    assert (work(row), weights(row)) == ((21, None), (49, 7 * (4 + 16)))


def test_offloaded_weights_that_are_tied_count_once(measure):
    import accelerate

    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    model[1].weight = model[0].weight
    model = accelerate.cpu_offload(model, "cpu")
    with torch.no_grad():
        model(torch.ones(1, 4))
        row = measure(model, torch.ones(1, 4))
    assert (work(row), weights(row)) == ((32, None), (16, 64))


@pytest.mark.parametrize(("learns_offsets", "products"), [(False, 1), (True, 2)])
def test_deformable_convolution(measure, learns_offsets, products):
    model = torchvision.ops.DeformConv2d(4, 6, 3, padding=1, groups=2)
    offsets = torch.zeros(1, 18, 8, 8, requires_grad=learns_offsets)
    once = 64 * 6 * 2 * 9
    assert work(measure(model, torch.ones(1, 4, 8, 8), offsets, backward=True)) == (
        once,
        products * once,
    )


def test_jagged_attention_counts_each_sequence_by_its_own_length(measure):
    def attend(x):
        heads = model.project(x).unflatten(-1, (2, 8)).transpose(1, 2)
        return functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2)

    model = Fn(attend, project=nn.Linear(16, 16))
    x = torch.nested.nested_tensor([torch.ones(3, 16), torch.ones(5, 16)], layout=torch.jagged)
    projection, attention = 8 * 256, 2 * 16 * (9 + 25)
    assert work(measure(model, x)) == (projection + attention, None)
    if torch.__version__ >= "2.6":  # Before, torch could not take these gradients on a CPU.
        assert work(measure(model, x, backward=True))[1] == projection + 2 * attention


def test_the_padding_that_torch_skips_is_not_counted_in_a_profile():
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model, padding = (
        nn.TransformerEncoder(layer, 1).eval(),
        torch.arange(16) >= torch.tensor([[16], [4]]),
    )
    with layerwatt.profile(model) as run, torch.no_grad():
        model(torch.ones(2, 16, 64), src_key_padding_mask=padding)
    assert rows_of(run)["", "forward"]["macs"] == 20 * 32_768 + 128 * (16 * 16 + 4 * 4)


@pytest.mark.skipif(torch.__version__ < "2.5", reason="this torch has no flex attention")
def test_flex_attention(measure):
    from torch.nn.attention.flex_attention import flex_attention

    torch._dynamo.reset()
    heads = [torch.ones(1, 2, length, 16) for length in (8, 24, 24)]
    assert work(measure(Fn(flex_attention), *heads)) == (2 * 2 * 8 * 24 * 16, None)


@pytest.fixture(scope="module")
def flash_attn():
    """A stand-in with the first arguments of flash-attn's operators for packed sequences."""
    library = torch.library.Library("flash_attn", "DEF")
    lengths = "Tensor cu_q, Tensor cu_k, int max_q, int max_k"
    library.define(f"_flash_attn_varlen_forward(Tensor q, Tensor k, Tensor v, {lengths}) -> Tensor")
    library.define(
        "_flash_attn_varlen_backward(Tensor dout, Tensor q, Tensor k, Tensor v, Tensor out, "
        f"Tensor? lse, Tensor(a!) dq, Tensor(b!) dk, Tensor(c!) dv, {lengths}) -> ()"
    )
    library.impl("_flash_attn_varlen_forward", lambda q, *_: torch.empty_like(q), "CPU")
    library.impl("_flash_attn_varlen_backward", lambda *_: None, "CPU")

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, offsets, longest):
            ctx.save_for_backward(x)
            ctx.lengths = offsets, offsets, longest, longest
            return torch.ops.flash_attn._flash_attn_varlen_forward(x, x, x, *ctx.lengths)

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            grads = [torch.empty_like(x) for _ in range(3)]
            torch.ops.flash_attn._flash_attn_varlen_backward(
                grad, x, x, x, x, None, *grads, *ctx.lengths
            )
            return grads[0], None, None

    yield Fn(Attention.apply)
    del library


def test_packed_attention_is_exact_in_a_count_and_a_marked_estimate_in_a_profile(flash_attn):
    x, offsets = torch.ones(12, 2, 8, requires_grad=True), torch.tensor([0, 1, 9, 12]).int()
    counts = layerwatt.count(flash_attn, (x, offsets, 8), backward=True)
    assert work(counts.to_dict()) == (74 * 32, 74 * 64)
    with layerwatt.profile(flash_attn) as run:
        flash_attn(x, offsets, 8).sum().backward()
    rows = [(row["macs"], row["macs_basis"]) for row in rows_of(run).values()]
    assert rows == [(72 * 32, "estimated"), (72 * 64, "estimated")]
    assert "~2.30 k" in run.report().table(full=True)


def _into(make):
    def kernel(x, weight):
        out = make(len(x), weight.shape[1])
        out.numpy()[:] = x.detach().numpy() @ weight.detach().numpy()
        return out

    return kernel


def _function_of(forward, backward=lambda grad, weight: grad @ weight.T):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.weight = weight
            return forward(x, weight)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, ctx.weight), None

    return Kernel.apply


def _filled_by_rows(x, weight):
    out = torch.empty(len(x), weight.shape[1])
    for row in range(len(x)):
        out[row] = x[row] @ weight
    return out


@pytest.mark.parametrize(
    ("function", "is_seen"),
    [
        (_function_of(_into(torch.empty)), False),
        (_function_of(_into(torch.zeros)), False),
        (_function_of(lambda x, weight: _into(torch.empty)(x, weight).add_(1)), False),
        (_function_of(lambda x, w: torch.from_numpy(x.detach().numpy() @ w.numpy())), False),
        (_function_of(torch.mm, _into(torch.empty)), False),
        (lambda x, weight: _into(torch.empty)(x, weight) + x, False),
        (_function_of(torch.mm), True),
        (_function_of(lambda x, weight: torch.zeros(3, 4).addmm_(x, weight)), True),
        (_function_of(lambda x, weight: torch.mm(x, weight, out=torch.empty(3, 4))), True),
        (_function_of(_filled_by_rows), True),
        (lambda x, weight: functional.dropout(x @ weight) + torch.zeros(3, 4), True),
    ],
)
def test_a_kernel_outside_torch_marks_the_count_incomplete(measure, function, is_seen):
    row = measure(
        Fn(function), torch.ones(3, 4, requires_grad=True), torch.ones(4, 4), backward=True
    )
    assert row["complete"] == is_seen
    if is_seen:
        assert work(row) == (48, 48)
