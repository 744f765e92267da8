"""ONNX's own node tests. benchmarks/onnx_models.py takes all of them through the protocol."""

from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

from benchmarks.onnx_cases import cases
from benchmarks.onnx_models import TOLERANCE, run_case
from secinfer import UnsupportedModelError
from secinfer.frontend.onnx.file import prepare
from secinfer.frontend.onnx.model import OnnxModel
from secinfer.frontend.onnx.operators import OPERATORS
from secinfer.frontend.onnx.table import operators_table

COMPILED = {
    "attention_4d_attn_mask_bool",
    "averagepool_2d_same_lower",
    "convtranspose_pads",
    "maxpool_2d_same_upper",
    "resize_upsample_scales_linear",
}


def test_each_case_is_right_or_refused_and_each_operator_passes_some(tmp_path):
    passed, compiled = set(), set()
    for case in cases():
        if case.name in COMPILED:
            assert run_case(case, tmp_path) <= TOLERANCE, case.name
            compiled.add(case.name)
        operator, is_one_node = case.operator, case.is_one_node
        try:
            outputs = tree_leaves(OnnxModel(case.name, prepare(case.model))(*case.inputs()))
        except UnsupportedModelError:
            continue
        is_half = any(array.dtype.itemsize == 2 for array in (*case.given, *case.wanted))
        rtol, atol = (1e-2, 1e-2) if is_half else (1e-3, 1e-5)
        torch.testing.assert_close(
            outputs, case.expected(), rtol=rtol, atol=atol, equal_nan=True, msg=case.name
        )
        if is_one_node:
            passed.add(operator)
    assert compiled == COMPILED
    assert passed == {name for name in OPERATORS if not name.startswith("ai.onnx.ml")}


def test_the_docs_list_the_operators():
    assert operators_table() in (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
