"""Products of matrices, norms, softmax and attention."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from secinfer.frontend.builder import Refusal
from secinfer.frontend.onnx.operators.registry import Positions, operator


@operator("MatMul")
def matmul(left: Tensor, right: Tensor) -> Tensor:
    return left @ right


@operator("Gemm")
def gemm(
    left: Tensor,
    right: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Tensor:
    if not left.is_floating_point():
        raise Refusal("only floating types are supported")
    left = left.transpose(-2, -1) if transA and left.ndim > 1 else left
    product = left @ (right.t() if transB else right) * alpha
    return product if bias is None or not beta else product.add(bias, alpha=beta)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands)


@operator("Dropout", seed=None)
def dropout(x: Tensor, ratio: Tensor | None = None, training_mode: Positions = False) -> Tensor:
    if training_mode:
        raise Refusal("draws random numbers; export the model in eval mode")
    return x


@operator("BatchNormalization", momentum=None, training_mode=(0,))
def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, bias, epsilon)


@operator("GroupNormalization", stash_type=None)
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, num_groups, scale, bias, epsilon)


def _scaled(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


@operator("LayerNormalization", outputs=3, stash_type=None)
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    outputs: int,
) -> list[Tensor]:
    results = [_scaled(F.layer_norm(x, x.shape[axis:], eps=epsilon), scale, bias)]
    if outputs > 1:
        axes = list(range(axis % x.ndim, x.ndim))
        results += [x.mean(axes, keepdim=True), (x.var(axes, correction=0, keepdim=True) + epsilon).rsqrt()]
    return results


@operator("RMSNormalization", stash_type=None)
def rms_norm(x: Tensor, scale: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    return _scaled(F.rms_norm(x, list(x.shape[axis:]), eps=epsilon), scale, None)


@operator("LpNormalization", p=(1, 2))
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return F.normalize(x, p, axis)


@operator("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = F.pad(x.square().movedim(1, -1), ((size - 1) // 2, size // 2))
    sums = squares.unfold(-1, size, 1).sum(-1).movedim(-1, 1)
    return x * (sums * (alpha / size) + bias).pow(-beta)


@operator("Softmax")
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.softmax(axis)


@operator("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.log_softmax(axis)


@operator(
    "Attention",
    softcap=(0,),
    left_window_size=(-1,),
    right_window_size=(-1,),
    softmax_precision=None,
    qk_matmul_output_mode=None,
)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> Tensor:
    if has_joined_heads := query.ndim == 3:
        query = query.unflatten(2, (q_num_heads, -1)).transpose(1, 2)
        key, value = (side.unflatten(2, (kv_num_heads, -1)).transpose(1, 2) for side in (key, value))
    if mask is not None and mask.shape[-1] != key.shape[2]:
        raise Refusal("a mask that is shorter than the keys is not supported")
    if mask is not None and is_causal:
        earlier = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool).tril()
        mask = mask & earlier if mask.dtype == torch.bool else mask + torch.where(earlier, 0, -math.inf)
    result = F.scaled_dot_product_attention(
        query,
        key,
        value,
        mask,
        is_causal=bool(is_causal) and mask is None,
        scale=scale,
        enable_gqa=query.shape[1] != key.shape[1],
    )
    return result.transpose(1, 2).flatten(2) if has_joined_heads else result
