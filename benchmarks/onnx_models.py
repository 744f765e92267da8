"""ONNX files and ONNX's own node tests on Trio, at default settings.

python -m benchmarks.onnx_models              each file in the data folder, against onnxruntime
python -m benchmarks.onnx_models nodes        every node test of a listed operator; it takes minutes
python -m benchmarks.onnx_models nodes Conv   only those operators'
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import secinfer
from benchmarks import models
from benchmarks.measures import relative_error, share_right
from benchmarks.onnx_cases import Case, cases
from benchmarks.table import Table
from secinfer.frontend.onnx import read_onnx

TOLERANCE = 0.02
CALIBRATION = 256
SECURE_SAMPLES = 4

Data = tuple[Tensor, Tensor, Tensor | None]  # calibration, inputs and labels


def mnist(*shape: int, gain: float = 1, offset: float = 0) -> Data:
    (train, _), (test, labels) = models.mnist("train"), models.mnist("test")
    calibration, inputs = (x.reshape(-1, *shape) * gain + offset for x in (train[:CALIBRATION], test))
    return calibration, inputs, labels


def noise(*shape: int) -> Data:
    x = torch.rand(CALIBRATION + 10_000, *shape, generator=torch.Generator().manual_seed(0)) - 0.5
    return x[:CALIBRATION], x[CALIBRATION:], None


FILES: dict[str, Callable[[], Data]] = {
    "zoo_mnist_8": lambda: mnist(1, 28, 28),
    "torch_mnist_cnn": lambda: mnist(1, 28, 28, gain=2, offset=-1),
    "tf2onnx_mnist_mlp": lambda: mnist(28, 28),
    "vnn_mnist_256x2": lambda: mnist(784, 1),
    "matlab_acasxu_1_1": lambda: noise(1, 1, 5),
    "skl2onnx_mlp": lambda: noise(12),
    "ace_cifar10_resnet20": lambda: (models.cifar10("train_2000")[0][:CALIBRATION], *models.cifar10("test")),
}


def runtime_outputs(path: Path, x: Tensor) -> Tensor:
    """The last output, by onnxruntime, one sample at a time."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    rows = [session.run(None, {name: sample[None].numpy()})[-1][0] for sample in x]
    return torch.tensor(np.array([list(row.values()) if isinstance(row, dict) else row for row in rows]))


def compare_file(name: str, count: int) -> dict[str, object]:
    path = models.DATA / "onnx" / f"{name}.onnx"
    calibration, x, labels = FILES[name]()
    x, expected = x[:count], runtime_outputs(path, x[:count])
    with secinfer.compile(path, calibration) as secure:
        actual = torch.cat([tree_leaves(secure.simulate(part))[-1] for part in x.split(500)])
        same = torch.equal(tree_leaves(secure(x[:SECURE_SAMPLES]))[-1], actual[:SECURE_SAMPLES])
    accuracies = [
        "" if labels is None else f"{share_right(y, labels[:count]):.2%}" for y in (expected, actual)
    ]
    return {
        "file": name,
        "inputs": len(x),
        "onnxruntime": accuracies[0],
        "secinfer": accuracies[1],
        "error": f"{relative_error(actual, expected):.4f}",
        "protocol equals simulate": same,
    }


def run_case(case: Case, folder: Path) -> float:
    """The largest error among the outputs, when the model is calibrated on the test's own input."""
    onnx.save(case.model, path := folder / "case.onnx")
    with secinfer.compile(read_onnx(path), tuple(case.inputs())) as secure:
        outputs = tree_leaves(secure(*case.inputs()))
    pairs = list(zip(outputs, case.expected(), strict=True))
    if any(actual.shape != expected.shape for actual, expected in pairs):
        return torch.inf
    if case.operator in ("ArgMax", "ArgMin"):  # a near tie may go either way, so compare what was chosen
        (x,), options = (
            case.inputs(),
            {option.name: option.i for option in case.model.graph.node[0].attribute},
        )
        axis = options.get("axis", 0)
        pairs = [tuple(x.gather(axis, at if at.ndim == x.ndim else at.unsqueeze(axis)) for at in pairs[0])]
    return max(relative_error(*pair) for pair in pairs)


def sweep(operators: list[str]) -> None:
    outcomes: Counter[str] = Counter()
    passed, tested = set(), set()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases():
            if not case.is_one_node or (operators and case.operator not in operators):
                continue
            tested.add(case.operator)
            try:
                found = run_case(case, Path(folder))
                outcome, detail = "within tolerance" if found <= TOLERANCE else "WRONG", f"{found:.3g}"
            except (secinfer.SecinferError, ValueError) as refusal:  # the latter for an empty batch
                outcome, detail = type(refusal).__name__, " ".join(str(refusal).split("\n")[:2])
            if outcome == "within tolerance":
                passed.add(case.operator)
            else:
                print(f"{case.name}: {outcome}: {detail}", flush=True)
            outcomes[outcome] += 1
    Table().row({"node tests": outcomes.total(), **outcomes})
    print("Operators with no passing test:", ", ".join(sorted(tested - passed)) or "none")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", nargs="?", choices=["files", "nodes"], default="files")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--inputs", type=int, default=10_000)
    arguments = parser.parse_args()
    if arguments.what == "nodes":
        sweep(arguments.names)
        return
    table = Table()
    for name in arguments.names or FILES:
        table.row(compare_file(name, arguments.inputs))


if __name__ == "__main__":
    main()
