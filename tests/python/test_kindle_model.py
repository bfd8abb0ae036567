"""Every kind, with Kindle's quirks kept and its defects mended."""

import copy
import io
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from kindle_support import ANCHORS, build, config, count, detector, shapes
from layerwatt.kindle import Model, YOLOModel, modules

X = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(1))
STEM = [-1, 1, "Conv", [8, 3]]


def with_statistics(model):
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for entry in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(entry, 0.5, 1.5)
    return model.eval()


@pytest.mark.parametrize("size", [[16, 16], None])
@pytest.mark.parametrize(
    ("row", "shape", "params"),
    [
        ([-1, 1, "Conv", [6, 5, 1, 0]], [8, 16, 16], 1616),
        ([-1, 1, "Conv", [8, 5, 1, [0, 0]]], [8, 12, 12], 1616),
        ([-1, 1, "Conv", [8, [1, 3]]], [8, 16, 16], 208),
        ([-1, 1, "Conv", [], {"out_channels": 9, "kernel_size": 1}], [16, 16, 16], 160),
        ([-1, 1, "Conv", [8, 1], {"activation": "PReLU"}], [8, 16, 16], 81),
        ([-1, 2, "DWConv", [16, 3, 2]], [16, 8, 8], 352),
        ([-1, 2, "Focus", [16, 1]], [16, 4, 4], 1600),
        ([-1, 5, "Bottleneck", [8]], [8, 16, 16], 344),
        ([-1, 2, "C3", [8]], [8, 16, 16], 512),
        ([-1, 1, "BottleneckCSP", [8]], [8, 16, 16], 360),
        ([-1, 1, "MV2Block", [16, 2, 1]], [16, 8, 8], 248),
        ([-1, 1, "SPP", [8, [3, 5]]], [8, 16, 16], 152),
        ([-1, 1, "SPPF", [8]], [8, 16, 16], 184),
        ([-1, 1, "MobileViTBlock", [32, 4, 1, 1, [4, 2]]], [8, 16, 16], 4308),
        ([-1, 2, "MaxPool", [2]], [8, 4, 4], 0),
        ([-1, 1, "AvgPool", [3, 2, 1]], [8, 8, 8], 0),
        ([-1, 1, "GlobalAvgPool", []], [8, 1, 1], 0),
        ([-1, 1, "UpSample", []], [8, 32, 32], 0),
        ([-1, 1, "UpSample", [[5, 7]]], [8, 5, 7], 0),
        ([-1, 1, "UpSample", [None, [1, 2], "bilinear"]], [8, 16, 32], 0),
        ([[-1, 0], 1, "Add", []], [8, 16, 16], 0),
        ([[-1, 0], 1, "Concat", []], [16, 16, 16], 0),
        ([[-1, 0], 1, "Concat", [2]], [8, 32, 16], 0),
        ([-1, 1, "nn.Conv2d", [5, 3], {"bias": False}], [5, 14, 14], 360),
        ([-1, 2, "nn.BatchNorm2d", []], [8, 16, 16], 32),
        ([-1, 1, "nn.GroupNorm", [2, 8]], [8, 16, 16], 16),
        ([-1, 1, "nn.LayerNorm", [[8, 16, 16]]], [8, 16, 16], 4096),
        ([-1, 1, "nn.PixelShuffle", [2]], [2, 32, 32], 0),
        ([-1, 1, "nn.Identity", []], [8, 16, 16], 0),
        ([-1, 1, "nn.Sigmoid", []], [8, 16, 16], 0),
    ],
    ids=str,
)
def test_kind_gives_its_shape_and_feeds_the_next_row(row, shape, params, size):
    model = build(STEM, row, [-1, 1, "nn.Conv2d", [2, 1]], input_size=size)
    assert (model.model[1].name, model.model[1].n_params) == (row[2], params)
    assert model.model[2].in_channels == shape[0]
    assert shapes(model(X)) == [2, 2, *shape[1:]]


@pytest.mark.parametrize("flatten", ["Flatten", "nn.Flatten"])
def test_flatten_reports_its_width(flatten):
    tail = [-1, 1, flatten, []], [-1, 1, "nn.Linear", [5]], [-1, 1, "Linear", [3, "Softmax"]]
    tracked = build(STEM, *tail)
    untracked = build(STEM, [-1, 1, "GlobalAvgPool", []], *tail, input_size=None)
    assert (tracked.model[2].in_features, untracked.model[3].in_features) == (2048, 8)
    assert tracked(X).sum(1).tolist() == pytest.approx([1, 1])
    assert shapes(untracked(X)) == [2, 3]


@given(
    out=st.integers(1, 20),
    repeat=st.integers(1, 5),
    depth=st.sampled_from([0.1, 0.33, 0.5, 1, 1.5]),
    width=st.sampled_from([0.25, 0.75, 1, 2]),
    divisor=st.sampled_from([1, 4, 8]),
)
def test_multiples_scale_the_backbone_alone(out, repeat, depth, width, divisor):
    row = [-1, repeat, "Conv", [out, 1, 2]]
    scales = {"depth_multiple": depth, "width_multiple": width, "channel_divisor": divisor}
    rows = build(row, head=[row], input_size=None, **scales).model
    backbone, head = ([one for one in r.modules() if isinstance(one, nn.Conv2d)] for r in rows)
    assert len(backbone) == (1 if repeat == 1 else max(round(repeat * depth), 1))
    assert isinstance(rows[0], nn.Sequential) == (len(backbone) > 1)
    assert backbone[-1].out_channels % divisor == 0
    assert 0 <= backbone[-1].out_channels - out * width < divisor
    assert [(one.out_channels, one.stride[0]) for one in head] == [(out, 1)] * (repeat - 1) + [
        (out, 2)
    ]


def test_quirks_that_checkpoints_depend_on():
    rows = build(
        STEM,
        [-1, 1, "C3", [8, False]],
        [-1, 1, "C3", [8, 7, False]],
        [-1, 1, "SPPF", [8, 5, "SiLU"]],
        [-1, 2, "MV2Block", [8, 2]],
        [-1, 1, "nn.ReLU", []],
        [-1, 1, "nn.ReLU", [], {"inplace": False}],
    ).model
    assert [[one.shortcut for one in rows[i].bottleneck_c3] for i in (1, 2)] == [[True], [False]]
    assert (type(rows[3].conv1.activation), type(rows[3].conv2.activation)) == (nn.SiLU, nn.ReLU)
    assert [one.conv[1].conv.stride[0] for one in rows[4]] == [2, 1]
    assert (rows[5].inplace, rows[6].inplace) == (True, False)


def test_rows_read_earlier_rows():
    model = build(
        [-1, 1, "Identity", []],
        [-1, 1, "nn.Tanh", []],
        [-2, 1, "nn.Sigmoid", []],
        [[1, -1, -3], 1, "Concat", []],
    )
    assert model.output_save == [0, 1, 0]
    assert [(row.module_idx, row.from_idx) for row in model.model][2:] == [
        (2, -2),
        (3, [1, -1, -3]),
    ]
    assert torch.equal(model(X), torch.cat([X.tanh(), X.sigmoid(), X], 1))


def test_focus_takes_corners_down_the_columns_first():
    focus, seen = modules.Focus(4, 1, 1).eval(), []
    focus.conv.register_forward_pre_hook(lambda _, args: seen.extend(args[0].flatten().tolist()))
    focus(torch.tensor([[[[0.0, 1], [10, 11]]]]))
    assert seen == [0, 10, 1, 11]


def test_mobilevit_attends_across_patches_at_one_position():
    block = modules.MobileViTBlock(2, 32, 4, 1, 1, [3, 2], activation=None).eval()
    x = torch.randn(1, 2, 4, 6, requires_grad=True)
    block(x)[0, 0, 1, 2].backward()
    assert x.grad[0, 0].nonzero().tolist() == [[1, 2], [1, 5], [3, 2], [3, 5]]


def test_fragments_take_arguments_and_the_outer_width(tmp_path):
    (tmp_path / "part.yaml").write_text(
        "args: [16, 3]\nmodule:\n- [-1, 2, Conv, [arg0, [arg1, 1]]]\n- [[0, -1], 1, Add, []]"
    )
    path = str(tmp_path / "part.yaml")
    model = build(
        [-1, 1, "YamlModule", [path]],
        [-1, 4, "YamlModule", [path, 8], {"verbose": False}],
        [-1, 1, "Flatten", []],
        [-1, 1, "Linear", [2]],
        width_multiple=0.5,
        depth_multiple=0.5,
        channel_divisor=2,
    )
    state = model.state_dict()
    assert state["model.0.model.0.1.conv.weight"].shape == (8, 8, 3, 1)
    assert state["model.1.1.model.0.0.conv.weight"].shape == (4, 4, 3, 1)
    assert shapes(model(X)) == [2, 2]


def test_custom_kind():
    model = build(
        [-1, 1, "MyConv", [6, 3, 2], {"activation": "SiLU"}],
        head=[[-1, 1, "MyConv", [6, 1, 1]], [-1, 1, "Flatten", []], [-1, 1, "Linear", [2]]],
        custom_module_paths="kindle_support",
    )
    assert [row.batch_norm.num_features for row in model.model[:2]] == [8, 6]
    assert isinstance(model.model[0].activation, nn.SiLU)
    assert shapes(model(X)) == [2, 2]


@pytest.mark.parametrize("size", [[32, 32], None])
def test_timm_backbone(size):
    pytest.importorskip("timm")
    model = build(
        [-1, 1, "PreTrained", ["test_resnet", True, True, False]],
        [0, 1, "PreTrainedFeatureMap", [-2]],
        [-1, 1, "Conv", [8, 1]],
        input_size=size,
    )
    assert shapes(model(torch.zeros(2, 3, 32, 32))) == [2, 8, 2, 2]
    assert next(iter(model.state_dict())).startswith("model.0.module.")


def test_fuse_keeps_results_and_bare_batch_norms():
    rows = [-1, 1, "Focus", [8, 3]], [-1, 1, "BottleneckCSP", [8]], [-1, 1, "DWConv", [8, 3]]
    model = build(*rows)
    model.model[2].conv = nn.Sequential(nn.Conv2d(8, 4, 1), nn.Conv2d(4, 8, 3))
    before = with_statistics(model)(X)
    assert model.fuse().fuse() is model
    torch.testing.assert_close(model(X), before)
    assert {key for key in model.state_dict() if "running_mean" in key} == {
        "model.1.batch_norm.running_mean"
    }
    assert not any(one.requires_grad for one in model.model[0].parameters())
    assert model.model[0].n_params == count(model.model[0])


def test_export_keeps_results_and_can_be_traced():
    cfg = detector()
    cfg["backbone"] += [
        [-1, 1, "nn.Mish", []],
        [1, 1, "Conv", [8, 1], {"activation": "Hardswish"}],
    ]
    cfg["head"][0][0] = [0, 3]
    model = with_statistics(Model(cfg))
    boxes = model(X)[0]
    (exported,) = model.export()(X)
    torch.testing.assert_close(exported, boxes, rtol=1e-4, atol=1e-4)
    assert not any(isinstance(one, (nn.SiLU, nn.Mish, nn.Hardswish)) for one in model.modules())
    assert not any("anchor_grid" in key for key in model.state_dict())
    torch.testing.assert_close(torch.export.export(model, (X,)).module()(X)[0], exported)
    with pytest.raises(ValueError, match="GELU"):
        model.export(["GELU"])


def test_copies_and_pickles_stand_alone():
    model = with_statistics(YOLOModel(detector())).fuse()
    expected, file = model(X)[0], io.BytesIO()
    torch.save(model, file)
    twins = copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    nn.init.zeros_(model.model[0].conv.weight)
    assert all(torch.equal(twin(X)[0], expected) for twin in twins)


@pytest.mark.parametrize(
    ("args", "box"), [((), [14, 6, 16, 20]), ((True,), [6, -4, 22, 16])], ids=["centre", "corners"]
)
def test_head_decodes_boxes(args, box):
    model = Model(detector(*args))
    assert shapes(model(X)) == [[2, 2, 8, 8, 8], [2, 2, 4, 4, 8]]
    for one in model.model[2].parameters():
        nn.init.zeros_(one)
    boxes, _ = model.eval()(X)
    # The second map's second anchor, in row 1 and column 3.
    assert boxes[0, 128 + 16 + 4 + 3].tolist() == box + [0.5] * 4
    assert model.model[2].anchors[1].tolist() == [[3, 3.5], [4, 5]]


def test_corners_by_keyword_are_ignored_with_a_warning():
    cfg = detector() | {"head": [[[0, 1], 1, "YOLOHead", [3, ANCHORS], {"out_xyxy": True}]]}
    with pytest.warns(UserWarning, match="out_xyxy"):
        assert not Model(cfg).model[2].out_xyxy


def test_yolo_model():
    model = YOLOModel(detector())
    assert model.stride.tolist() == [2, 4]
    unit = model.model[1]
    assert (unit.batch_norm.eps, unit.batch_norm.momentum) == (1e-3, 0.03)
    assert unit.activation.inplace
    before = model.model[2].conv[1].bias.detach().clone()
    for frequency, classes in ((None, [0.6 / 2.01] * 3), ([1, 1, 2], [0.25, 0.25, 0.5])):
        torch.manual_seed(0)
        biased = YOLOModel(detector(), init_bias=True, class_frequency=frequency)
        added = [0] * 4 + [math.log(one) for one in (8 / 160**2, *classes)]
        assert (biased.model[2].conv[1].bias - before).tolist() == pytest.approx(added * 2)
    with pytest.raises(ValueError, match="must end in a YOLOHead"):
        YOLOModel(config(STEM))


def test_augmented_passes_are_stacked():
    model = Model(detector()).eval()
    boxes, raws = model(X, augment_func=lambda x: x.flip(-1), n_augment=5)
    assert (shapes(boxes), shapes(raws[1])) == ([6, 2, 160, 8], [6, 2, 2, 4, 4, 8])
    assert torch.equal(boxes[-1], model(X)[0])
    assert len(model(X.numpy(), [torch.from_numpy] * 2)[0]) == 2
    with pytest.raises(TypeError, match="Give a tensor"):
        model(X.numpy())


def test_verbose_prints_rows_and_totals(capsys):
    cfg = config(STEM)
    assert Model(cfg, verbose=True).model_parser.cfg == cfg == config([-1, 1, "Conv", [8, 3]])
    lines = capsys.readouterr().out.splitlines()
    cells = [cell.strip() for cell in lines[3].split("|")][:-1]
    assert cells == [
        "0",
        "-1",
        "1",
        "232",
        "Conv",
        "[8, 3]",
        "3",
        "8",
        "[3, 16, 16]",
        "[8, 16, 16]",
    ]
    assert lines[-1] == "Model Summary: 5 layers, 232 parameters, 232 gradients"


def test_trainer_is_said_to_be_out_of_scope():
    with pytest.raises(ImportError, match="out of its scope"):
        from layerwatt.kindle import TorchTrainer  # noqa: F401
