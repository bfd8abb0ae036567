"""Files as people save them, wrong rows, and the limits."""

import json
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kindle_support import ANCHORS, build, config
from layerwatt.kindle import Model

TOP = "input_channel: 3\ninput_size: [8, 8]\ndepth_multiple: 1.0\nwidth_multiple: 1.0\n"
TEXT = f"""# Modèle réduit
{TOP}act: &act SiLU
backbone:
  [
    [-1, 1, Conv, [8, 3, 1, null], {{activation: *act}}],  # größer
    [-1, 1, nn.BatchNorm2d, [], {{eps: 1e-3, affine: False}}],
  ]
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content, name="model.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-32"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("    [", "\t[").replace(",  #", ",\t#").replace("3\n", "3\t\n"),
        TEXT.replace(": ", ":\xa0").replace("\n  ", "\n\xa0\xa0"),
        f"---\n{TEXT}...\n",
    ],
    ids=["bom", "utf-16", "utf-32", "cp1252", "crlf", "cr", "tabs", "pasted", "markers"],
)
def test_any_way_of_saving_gives_the_same_model(write, saved):
    model = Model(write(saved, "모델 é.yaml"))
    assert model.model_parser.cfg == Model(write(TEXT)).model_parser.cfg
    assert (model.model[1].eps, model.model[1].affine) == (0.001, False)
    assert isinstance(model.model[0].activation, torch.nn.SiLU)


def test_a_pasted_code_fence_is_named(write):
    with pytest.raises(ValueError, match=r"line 1, column 1: this is a code fence.*Remove"):
        Model(write(f"```yaml\n{TEXT}```\n"))


def test_error_names_file_line_row_and_nearest_kind(write):
    text = f"{TOP}backbone:\n- [-1, 1, Identity, []]\nhead:\n- [-1, 1, Conw, [8, 3]]"
    match = r"^model.yaml, line 8, row 1 \(Conw\): .*ConwGenerator.*Did you mean Conv\?$"
    with pytest.raises(ValueError, match=match):
        Model(write(text))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([-1, 1, "Conv"], "Give .from, repeat, kind, args"),
        ([1, 1, "Identity", []], "from cannot be 1"),
        ([-2, 1, "Identity", []], "from cannot be -2"),
        ([[], 1, "Concat", []], "from cannot be"),
        ([-1, 1, "Concat", []], "Give a list of rows"),
        ([[0, -1], 1, "Conv", [8, 3]], "one row, not a list"),
        ([-1, 0, "Identity", []], "repeat cannot be 0"),
        ([-1, 1, "Conv", 8], "args cannot be 8"),
        ([-1, 1, "Conv", [8]], "kernel_size is missing"),
        ([-1, 1, "Conv", [-8, 3]], "out_channels cannot be -8"),
        ([-1, 1, "Conv", [8, 3, 0]], "stride cannot be 0"),
        ([-1, 1, "Conv", [8, 3, 1, "None"]], "padding cannot be 'None'"),
        ([-1, 1, "Conv", [8, 3], {"strid": 2}], "Did you mean stride"),
        ([-1, 1, "Conv", [8, 3], {"activation": "relu"}], "Did you mean ReLU"),
        ([-1, 1, "Conv", [8, 3], {"groups": 2}], "divisible by groups"),
        ([-1, 1, "Bottleneck", [8, "false"]], "without quotes"),
        ([-1, 1, "MV2Block", [8, 3]], "Give 1 or 2"),
        ([-1, 1, "MaxPool", [32]], r"shape \[3, 16, 16\]"),
        ([-1, 1, "MobileViTBlock", [8, 8, 1, 3, 5]], "cut into patches"),
        ([-1, 1, "Linear", [2]], "Put a Flatten"),
        ([-1, 1, "PreTrainedFeatureMap", []], "no list"),
        ([[0], 1, "YOLOHead", [3, ANCHORS]], "Give 1 lists"),
        ([-1, 2, "nn.Conv2d", [8, 3]], "Identical copies"),
        ([-1, 1, "nn.Conv2D", [8, 3]], "Did you mean nn.Conv2d"),
        ([-1, 1, "Dropout", []], "Did you mean nn.Dropout"),
        ([-1, 1, "nn.Parameter", []], "no kind"),
        ([-1, 1, "MyCnov", []], "Did you mean MyConv"),
        ([-1, 1, "Stray", []], "Change its imports"),
        ([-1, 1, "YamlModule", ["absent.yaml"]], "no file 'absent.yaml'"),
        ([-1, 1, "\x1b[2J\n", []], r"\\x1b\[2J\\n"),
        ([-1, 10**9, "Conv", [8, 3]], "4,096 rows"),
        ([-1, 1, "Conv", [10**9, 3]], "2,147,483,648 parameters"),
        ([-1, 4000, "C3", [4096]], "2,147,483,648 parameters"),
        ([-1, 1, "MyConv", [10**9, 3, 1]], "268,435,456 output"),
        ([-1, 1, "UpSample", [None, 10**6]], "268,435,456 output"),
        ([-1, 1, "MobileViTBlock", [8, 8, 10**9]], "256 layers"),
        ([-1, 1, "nn.LSTM", [8, 10**9]], "256 layers"),
    ],
    ids=str,
)
def test_wrong_row(row, cause):
    with pytest.raises(ValueError, match=f"^The configuration, row 1.*{cause}"):
        build([-1, 1, "Identity", []], row, custom_module_paths=["kindle_support"])


@pytest.mark.parametrize(
    ("row", "kept", "dropped"),
    [
        ([-1, 1, "GlobalAvgPool", [1]], 0, r"\[1\] are ignored. It takes none"),
        ([-1, 1, "GlobalAvgPool", [], {"size": 1}], 0, "size"),
        ([[0, -1], 1, "Add", [1]], 0, r"\[1\]"),
        ([-1, 3, "Conv", [8, 3, 1, None, 1, "SiLU", True]], 6, r"\[True\].*It takes out_channels"),
        ([-1, 1, "nn.Softmax", [1, 2]], 1, r"\[2\]"),
    ],
    ids=str,
)
def test_arguments_that_kindle_ignores_give_one_warning(row, kept, dropped):
    first = [-1, 1, "Identity", []]
    with pytest.warns(UserWarning, match=f"^The configuration, row 1 .*{dropped}") as caught:
        model = build(first, row)
    assert len(caught) == 1
    assert str(model) == str(build(first, [*row[:3], row[3][:kept]]))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"input_channel": None}, "input_channel is missing"),
        ({"backbone": []}, "list of rows"),
        ({"head": 3}, "list of rows"),
        ({"width_multiple": float("nan")}, "width_multiple cannot be nan"),
        ({"input_channel": "3"}, "without quotes"),
        ({"channel_divisor": 0}, "channel_divisor cannot be 0"),
        ({"input_size": 32}, "Give .height, width"),
        ({"input_size": [10**6, 10**6]}, "elements in the input"),
        ({"backbone": [[0, 1, "Identity", []]]}, "first row"),
        ({"input_size": None, "head": [[[0], 1, "YOLOHead", [1, [[1, 1]]]]]}, "Add input_size"),
    ],
    ids=str,
)
def test_wrong_key(keys, cause):
    with pytest.raises(ValueError, match=cause):
        build([-1, 1, "Identity", []], **keys)


def doubling(template):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{i + 1}: &a{i + 1} {template.replace('@', f'*a{i}')}\n" for i in range(60)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Give a mapping"),
        ("a: [1,\nb: 2", "Bad YAML at line 2"),
        ("a: 1\na: 2", "line 2.*twice"),
        (b"\x80\x02\x00}q", "not YAML text"),
        ("a: !!python/object/apply:os.mkdir [made]", "Bad YAML"),
        ("a: &a [*a]", "its own anchor"),
        (doubling("[@, @]"), "100,000 values"),
        (doubling("{<<: [@, @]}"), "100,000 values"),
        ("[" * 10_000, "32 levels"),
        ("#" * 300_000, "262,144 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_wrong_file(write, tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"^model.yaml: .*{cause}"):
        Model(write(text))
    assert not (tmp_path / "made").exists()


def test_dict_that_holds_itself():
    cfg = config([-1, 1, "Identity", []])
    cfg["again"] = cfg
    with pytest.raises(ValueError, match="32 levels"):
        Model(cfg)


def test_missing_things_keep_their_error_types(monkeypatch):
    with pytest.raises(FileNotFoundError):
        Model("absent.yaml")
    with pytest.raises(TypeError, match="path, or a dict"):
        Model(3)
    with pytest.raises(ImportError, match=r"row 0.*'absent' of custom_module_paths"):
        build([-1, 1, "Mine", []], custom_module_paths="absent")
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ImportError, match=r"row 0.*pip install"):
        build([-1, 1, "PreTrained", ["resnet18"]])


def test_fragment_is_found_beside_its_file_and_blamed_by_name(write):
    model = write(f"{TOP}backbone: [[-1, 1, YamlModule, [part.yaml]]]", "nets/model.yaml")
    write("module: [[-1, 1, Conv, [8, 1]]]", "nets/part.yaml")
    assert "model.0.model.0.conv.weight" in Model(model).state_dict()
    write("module: [[-1, 1, Conv, [8]]]", "nets/part.yaml")
    with pytest.raises(ValueError, match=r"model.yaml, line 5, row 0.*part.yaml, line 1, row 0"):
        Model(model)


@pytest.mark.parametrize(
    ("files", "rows", "cause"),
    [
        (1, "[-1, 1, YamlModule, [0.yaml]]", "includes itself"),
        (2, "[-1, 1, YamlModule, [NEXT, 1]]", "includes itself"),
        (20, "[-1, 1, YamlModule, [NEXT, 1]]", "16 files"),
        (10, "[-1, 1, YamlModule, [NEXT, [arg0, arg0, arg0, arg0, arg0]]]", "100,000 values"),
        (1, "[-1, 1, Conv, [arg0, arg1]]", "arg1 has no value"),
    ],
)
def test_endless_fragments(write, files, rows, cause):
    for index in range(files):
        write(f"module: [{rows}]".replace("NEXT", f"{(index + 1) % files}.yaml"), f"{index}.yaml")
    with pytest.raises(ValueError, match=cause):
        build([-1, 1, "YamlModule", ["0.yaml", 1]])


@pytest.mark.parametrize("rows", ["[-1, 9, YamlModule, [@]]", "[-1, 1, YamlModule, [@]]," * 9])
def test_fragments_that_multiply(write, rows):
    for index in range(9):
        write(f"module: [{rows}]".replace("@", f"{index + 1}.yaml"), f"{index}.yaml")
    write("module: [[-1, 1, Identity, []]]", "9.yaml")
    with pytest.raises(ValueError, match="4,096 rows"):
        build([-1, 1, "YamlModule", ["0.yaml"]])


VALUES = st.recursive(
    st.integers(1, 4) | st.sampled_from([None, True, -1, 0, 0.5, "ReLU", "x", 10**30]),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)
KINDS = "Conv DWConv Focus C3 MV2Block SPP SPPF MobileViTBlock AvgPool UpSample Flatten nn.Conv2d"


@settings(max_examples=200)
@given(st.integers(1, 2), st.sampled_from(KINDS.split()), st.lists(VALUES, max_size=4))
def test_any_row_runs_or_is_refused_by_name(repeat, kind, args):
    cfg = json.loads(json.dumps(config([-1, 1, "Conv", [8, 1]], [-1, repeat, kind, args])))
    refusal = None
    try:
        model = Model(cfg)
    except ValueError as error:
        refusal = str(error)
    if refusal is None:
        assert model.eval()(torch.zeros(1, 3, 16, 16)).isfinite().all()
    else:
        assert refusal.startswith(f"The configuration, row 1 ({kind}): ")
