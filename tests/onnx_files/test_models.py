import numpy as np
import onnx
import pytest
import torch
from typer.testing import CliRunner

import secinfer
from benchmarks import models
from benchmarks.onnx_models import compare_file
from secinfer.cli import app
from secinfer.frontend.graph import Add, Function, Linear
from secinfer.frontend.onnx import read_onnx
from tests.frontend.checks import kinds, run, traced
from tests.onnx_files.graphs import assert_near, build, reference, write

NHWC = """g (float[1, 6, 6, 2] "image:0") => (float[1, 3] y) <int64[2] flat = {1, 36}> {
    first = Transpose<perm = [0, 3, 1, 2]>("image:0")
    convolved = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(first, kernel)
    active = Relu(convolved)
    last = Transpose<perm = [0, 2, 3, 1]>(active)
    row = Reshape(last, flat)
    y = MatMul(row, dense)
}"""


def nhwc():
    return build(NHWC, 9, kernel=torch.randn(4, 2, 3, 3), dense=torch.randn(36, 3))


def test_a_file_for_one_sample_with_external_data_serves_any_batch_and_is_saved(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(nhwc(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    x = torch.randn(32, 6, 6, 2)
    expected = torch.cat([reference(path, sample[None]) for sample in x])
    with secinfer.compile(str(path), {"image:0": x}) as secure:
        assert_near(secure(**{"image:0": x}), expected)
        assert secure(**{"image:0": x[:1]}).shape == (1, 3)
        with pytest.raises(ValueError, match=r"'image:0' must be torch.float32 \[any, 6, 6, 2\]"):
            secure(torch.randn(2, 2, 6, 6))
        with pytest.raises(TypeError, match=r"takes the inputs \['image:0'\]"):
            secure(image=x)
        secure.save(tmp_path / "saved")
    with secinfer.load(tmp_path / "saved") as loaded:
        assert_near(loaded(**{"image:0": x[:7]}), expected[:7])


def test_the_command_compiles_a_file(tmp_path):
    onnx.save(nhwc(), path := tmp_path / "model.onnx")
    x = torch.randn(32, 6, 6, 2)
    np.save(tmp_path / "x.npy", x.double().numpy())
    words = ["compile", path, "--calibration", tmp_path / "x.npy", "--out", tmp_path / "saved"]
    result = CliRunner().invoke(app, list(map(str, words)))
    assert result.exit_code == 0, result.output
    with secinfer.load(tmp_path / "saved") as loaded:
        assert_near(loaded(x[:9]), torch.cat([reference(path, sample[None]) for sample in x[:9]]))


def test_arithmetic_on_shapes_keeps_the_batch_open(tmp_path):
    text = """g (float[N, T, 4] x) => (float[N, ?, 2] y)
        <int64 zero = {0}, int64[1] axes = {0}, int64[1] one = {1}, int64[1] two = {2},
         int64[1] rest = {-1}> {
        shape = Shape(x)
        samples = Gather(shape, zero)
        first = Unsqueeze(samples, axes)
        length = Slice(shape, one, two)
        doubled = Mul(length, two)
        target = Concat<axis = 0>(first, doubled, rest)
        halves = Reshape(x, target)
        wanted = Concat<axis = 0>(first, rest, rest)
        open = Equal(wanted, rest)
        sizes = Where(open, one, wanted)
        tokens = Expand(token, sizes)
        y = Concat<axis = 1>(tokens, halves)
    }"""
    path = write(tmp_path, text, 13, token=torch.randn(1, 1, 2))
    result, x = traced(read_onnx(path), torch.randn(2, 3, 4)), torch.randn(5, 3, 4)
    assert result.signature.batched
    torch.testing.assert_close(run(result, x), reference(path, x))


def test_a_graph_that_mixes_samples_is_not_split(tmp_path):
    path = write(tmp_path, "g (float[N, 3] x) => (float[N, 3] y) { y = Softmax<axis = 0>(x) }")
    result = traced(read_onnx(path), x := torch.randn(4, 3))
    assert not result.signature.batched
    torch.testing.assert_close(run(result, x), reference(path, x))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 2.0]>(x)'),
        (9, "scales = Constant<value = float[4] {1, 1, 2, 3}>() y = Upsample(x, scales)"),
        (10, "scales = Constant<value = float[4] {1, 1, 0.6, 1.5}>() y = Resize(x, scales)"),
        (10, 'scales = Constant<value = float[4] {1, 1, 2, 2}>() y = Resize<mode = "linear">(x, scales)'),
        (9, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis = 2>(x)"),
        (7, "y = Clip<min = -0.3, max = 0.7>(x)"),
        (9, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 0.3>(x)"),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [3]>(x)"),
        (7, "y, mask = Dropout<ratio = 0.3>(x)"),
        (11, "y, z = Split<axis = 3, split = [2, 3]>(x)"),
        (11, "y, z = Split<axis = 1>(x)"),
        (11, "z = ReduceSum<axes = [1, 2]>(x) y = Squeeze<axes = [2]>(z)"),
        (13, "y = ReduceMax<axes = [-1], keepdims = 0>(x)"),
    ],
)
def test_old_opsets_keep_their_meaning(tmp_path, opset, body):
    path = write(tmp_path, f"g (float[2, 2, 5, 5] x) => (float[] y) {{ {body} }}", opset)
    x = torch.randn(2, 2, 5, 5)
    torch.testing.assert_close(read_onnx(path)(x), reference(path, x))


def test_a_spelled_out_layer_norm_and_gelu_are_one_node_each(tmp_path):
    text = """g (float[1, 3, 8] x) => (float[1, 3, 8] y)
        <float two = {2}, float epsilon = {1e-5}, float root = {1.4142135}, float one = {1},
         float half = {0.5}> {
        mean = ReduceMean<axes = [-1]>(x)
        centered = Sub(x, mean)
        squares = Pow(centered, two)
        variance = ReduceMean<axes = [-1]>(squares)
        padded = Add(variance, epsilon)
        deviation = Sqrt(padded)
        normal = Div(centered, deviation)
        scaled = Div(normal, root)
        curve = Erf(scaled)
        gate = Add(curve, one)
        gated = Mul(normal, gate)
        y = Mul(gated, half)
    }"""
    path = write(tmp_path, text, 13)
    result = traced(read_onnx(path), x := torch.randn(1, 3, 8))
    assert kinds(result) == ["Input", "Normalize", "Function"]
    torch.testing.assert_close(run(result, x), reference(path, x))


@pytest.mark.parametrize("as_node", [False, True])
def test_learned_numbers_stay_out_of_the_public_plan(tmp_path, as_node):
    """Whatever they are, the graph differs only in its weights."""

    def public_part(slope, gain, bound, exponent):
        constants = {"slope": f"float[1] {{{slope}}}"} | {
            name: f"float {{{x}}}" for name, x in {"gain": gain, "bound": bound, "exponent": exponent}.items()
        }
        nodes = " ".join(f"{name} = Constant<value = {x}>()" for name, x in constants.items())
        initializers = ", ".join(x.replace(" {", f" {name} = {{") for name, x in constants.items())
        text = f"""g (float[1, 4] x) => (float[1, 4] y) {"" if as_node else f"<{initializers}>"} {{
            {nodes if as_node else ""}
            a = PRelu(x, slope) b = Mul(a, gain) c = Sigmoid(b) d = Clip(c, "", bound) y = Pow(d, exponent)
        }}"""
        path = write(tmp_path, text)
        result = traced(read_onnx(path), x := torch.randn(1, 4))
        torch.testing.assert_close(run(result, x), reference(path, x))
        part = []
        for node in result.graph.nodes:
            part.append((type(node), node.sources, node.geometry if isinstance(node, Linear) else None))
            if isinstance(node, Function):
                part.append(node.formula(torch.linspace(0.1, 2, 9).double()).tolist())
            if isinstance(node, Add):
                part.append((node.coefficients, node.public and node.bias is not None and node.bias.tolist()))
        return part

    assert public_part(0.5, 1.3, 0.61, 2.9) == public_part(0.21, 0.8, 0.72, 3.2)


@pytest.mark.skipif(not models.DATA.is_dir(), reason="SECINFER_DATA does not name the ONNX files' folder")
@pytest.mark.parametrize("name", ["zoo_mnist_8", "skl2onnx_mlp"])
def test_published_files(name):
    row = compare_file(name, 100)
    assert float(row["error"]) < 0.02
    assert row["protocol equals simulate"]


def test_a_shared_input_a_scalar_result_and_a_local_function(tmp_path):
    text = """g (float[1, 3] x, float[3] shift) => (float total) {
        moved = mine.Moved(x, shift)
        total = ReduceSum<keepdims = 0>(moved)
    }
    <domain: "mine", opset_import: ["": 18]>
    Moved (a, b) => (c) { c = Add(a, b) }"""
    model, x, shift = read_onnx(write(tmp_path, text)), torch.randn(3, 3), torch.randn(3)
    torch.testing.assert_close(run(traced(model, x, shift), x[:2], shift), (x[:2] + shift).sum(1))
    torch.testing.assert_close(run(traced(model, x[:1], shift), x[:1], shift), (x[0] + shift).sum())


def test_a_mask_of_one_element_hides_scores(tmp_path):
    text = """g (float[1, 4] x, bool[1, 4] seen) => (float[1, 4] y) {
        mask = Where(seen, zero, lowest)
        scores = Add(x, mask)
        y = Softmax(scores)
    }"""
    path = write(tmp_path, text, zero=torch.zeros(1), lowest=torch.tensor([-torch.inf]))
    inputs = torch.randn(1, 4), torch.tensor([[True, False, True, True]])
    torch.testing.assert_close(run(traced(read_onnx(path), *inputs), *inputs), reference(path, *inputs))


def test_the_casts_that_are_supported(tmp_path):
    text = """g (float[N, 6] x, int32[N, 6] n, bool[N, 6] b, double[N, 6] d)
        => (float[N, 6] y, double[N, 6] z, int64[N, 6] wide, bool[N, 6] truth, bool[N, 6] nan) {
        whole = Cast<to = 1>(n)
        bit = CastLike(b, x)
        single = CastLike(d, x)
        y = Sum(x, whole, bit, single)
        z = CastLike(x, d)
        wide = Cast<to = 7>(n)
        truth = Cast<to = 9>(n)
        nan = IsNaN(x)
    }"""
    x, path = torch.randn(16, 6), write(tmp_path, text)
    inputs = x, torch.randint(-2, 3, x.shape).int(), x.flip(0) > 0, torch.randn(16, 6).double()
    with secinfer.compile(path, inputs) as secure:
        for actual, expected in zip(secure(*inputs), reference(path, *inputs), strict=True):
            assert actual.dtype == expected.dtype
            (assert_near if actual.is_floating_point() else torch.testing.assert_close)(actual, expected)
        with pytest.raises(secinfer.RangeError, match="NaN"):  # so IsNaN is never wrongly false
            secure(x.sqrt(), *inputs[1:])


def test_a_classifiers_label_is_looked_up_among_classes_numbered_from_zero(tmp_path):
    text = """g (float[N, 3] x) => (int64[N] label) <int64[1] flat = {-1}> {
        winner = ArgMax<axis = 1>(x)
        found = ai.onnx.ml.ArrayFeatureExtractor(classes, winner)
        label = Reshape(found, flat)
    }"""

    def saved(classes):
        model = build(text, classes=torch.tensor(classes))
        model.opset_import.add(domain="ai.onnx.ml", version=1)
        onnx.save(model, path := tmp_path / "model.onnx")
        return path

    x = torch.rand(16, 3).argsort(1).float()
    with secinfer.compile(path := saved([0, 1, 2]), x) as secure:
        assert torch.equal(secure(x), reference(path, x))
    with pytest.raises(secinfer.UnsupportedModelError, match="numbered from 0"):
        secinfer.compile(saved([5, 6, 7]), x)
