import onnx
import pytest
import torch

import secinfer
from secinfer import FormatError, RangeError, UnsupportedModelError
from tests.onnx_files.graphs import build, write

DENSE = "g (float[N, 20] x) => (float[N, 20] y) { y = MatMul(x, w) }"


def dense(opset=18):
    return build(DENSE, opset, w=torch.randn(20, 20))


def test_a_damaged_file_is_a_format_error(tmp_path):
    whole, short, dangling = dense().SerializeToString(), dense(), dense()
    short.graph.initializer[0].raw_data = bytes(12)
    dangling.graph.node[0].input[1] = "missing"
    path = tmp_path / "model.onnx"
    cuts = [whole[:length] for length in (0, 2, 40, len(whole) // 2, len(whole) - 1)]
    for content in (*cuts, b"PK\x03\x04 an archive", short.SerializeToString(), dangling.SerializeToString()):
        path.write_bytes(content)
        with pytest.raises(FormatError, match=r"model\.onnx cannot be read as an ONNX model"):
            secinfer.compile(path)
    with pytest.raises(FileNotFoundError):
        secinfer.compile(tmp_path / "absent.onnx")


@pytest.mark.parametrize(
    "location", ["../outside.bin", "ABSOLUTE", "link.bin", "linked/outside.bin", "absent", "short"]
)
def test_external_data_must_be_whole_and_inside_the_folder(tmp_path, location):
    model, folder = dense(), tmp_path / "model"
    weight = model.graph.initializer[0]
    folder.mkdir()
    (outside := tmp_path / "outside.bin").write_bytes(weight.raw_data)
    (folder / "inside.bin").write_bytes(weight.raw_data)
    (folder / "short").write_bytes(weight.raw_data[:-4])
    (folder / "link.bin").symlink_to(outside)
    (folder / "linked").symlink_to(tmp_path)
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    entry = weight.external_data.add(key="location", value="inside.bin")
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    secinfer.compile(path).close()
    entry.value = location.replace("ABSOLUTE", str(outside))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(FormatError):
        secinfer.compile(path)


def test_external_data_may_be_a_link_only_to_where_the_model_itself_lies(tmp_path):
    blobs, snapshot, x = tmp_path / "blobs", tmp_path / "snapshot", torch.randn(8, 20)
    blobs.mkdir()
    snapshot.mkdir()
    onnx.save(dense(), path := snapshot / "model.onnx", save_as_external_data=True, location="data")
    expected = secinfer.compile(path, x).simulate(x)
    for name in ("model.onnx", "data"):
        (snapshot / name).rename(blobs / f"hash of {name}")
        (snapshot / name).symlink_to(f"../blobs/hash of {name}")
    assert torch.equal(secinfer.compile(path, x).simulate(x), expected)
    (blobs / "hash of data").rename(tmp_path / "outside")
    (blobs / "hash of data").symlink_to(tmp_path / "outside")
    with pytest.raises(FormatError):
        secinfer.compile(path)


@pytest.mark.parametrize("opset", [1, 6, 1000])
def test_an_opset_out_of_range_is_refused(tmp_path, opset):
    onnx.save(dense(opset), path := tmp_path / "model.onnx")
    with pytest.raises(UnsupportedModelError, match=f"has opset {opset}, and opsets 7 to"):
        secinfer.compile(path)


def test_everything_unsupported_is_listed_with_its_node(tmp_path):
    text = """g (float[N, 4] x, int64[2] shape) => (float[] y) {
        [rounding] a = Floor(x)
        [custom] b = mine.Bump(a)
        [steered] c = Reshape(b, shape)
        best = ArgMax(scores)
        [pruning] d = Gather<axis = 1>(c, best)
        noise = RandomNormal<shape = [1]>()
        e = Add(d, noise)
        [last] y = ArgMax<select_last_index = 1>(e)
        [unused] z = Ceil(x)
    }"""
    with pytest.raises(UnsupportedModelError) as caught:
        secinfer.compile(write(tmp_path, text, scores=torch.randn(4)))
    assert {line.removeprefix("  - ") for line in str(caught.value).splitlines()[1:-1]} == {
        "node 'rounding' (Floor): this operator is not supported",
        "node 'custom' (mine.Bump): this operator is not supported",
        "node 'steered' (Reshape): its shape input depends on secret values",
        "node 'pruning' (Gather): its indices input comes from weights, and would reveal them",
        "node '#5' (RandomNormal): this operator is not supported",
        "node 'last' (ArgMax): select_last_index=1 is not supported",
    }


def test_what_cannot_be_lowered_names_its_node(tmp_path):
    text = """g (float[1, 1, 4] x) => (float[] y, int64[] z) {
        ["head/conv.1"] y = Conv(x, x)
        [rounding] z = Cast<to = 7>(x)
    }"""
    with pytest.raises(UnsupportedModelError, match=r"'head/conv.1' \(Conv\): .*\n.*'rounding' \(Cast\): "):
        secinfer.compile(write(tmp_path, text), torch.randn(3, 1, 4))


def test_a_token_outside_the_table_is_a_range_error(tmp_path):
    path = write(
        tmp_path, "g (int64[1, 3] ids) => (float[] y) { y = Gather(table, ids) }", table=torch.randn(7, 4)
    )
    with secinfer.compile(path, torch.randint(7, (8, 3))) as secure:
        for token in (7, -1):
            with pytest.raises(RangeError):
                secure(torch.tensor([[0, token, 2]]))
