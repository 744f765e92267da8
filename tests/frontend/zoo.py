"""Small models that cover each supported operation and option.

Each builder in `CASES` gives a model in eval mode, and a function from a batch size to its arguments.
Both are seeded. The models named in `MIXING` mix samples, so their whole call is one sample.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

CASES: dict[str, Callable[[], tuple[nn.Module, Callable[[int], tuple]]]] = {}
MIXING: set[str] = set()

B = None  # marks the batch axis in a shape


class Model(nn.Module):
    """A function of (model, *inputs). A part is a module, a parameter's shape, or a buffer."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, torch.Tensor):
                self.register_buffer(name, part)
            else:
                setattr(self, name, nn.Parameter(torch.randn(part)) if isinstance(part, tuple) else part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def settled(model):
    """The model in eval mode, with batch norms that differ from the identity."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            nn.init.normal_(module.running_mean, std=0.5)
            nn.init.uniform_(module.running_var, 0.5, 2)
            if module.affine:
                nn.init.uniform_(module.weight, 0.5, 1.5).data[::2] *= -1
                nn.init.normal_(module.bias, std=0.5)
    return model.eval()


def case(name, build, *shapes, mixes=False):
    def arguments(batch):
        generator = torch.Generator().manual_seed(batch)
        sizes = ([batch if size is B else size for size in shape] for shape in shapes)
        return tuple(torch.randn(size, generator=generator) for size in sizes)

    def builder():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return settled(build()), arguments

    CASES[name] = builder
    if mixes:
        MIXING.add(name)


def function(name, forward, *shapes, mixes=False, **parts):
    """A model whose `parts` are parameters' shapes, or functions that make modules."""

    def build():
        return Model(forward, **{key: part() if callable(part) else part for key, part in parts.items()})

    case(name, build, *shapes, mixes=mixes)


def each(name, modules, shape):
    """Several layers side by side, which share the cost of one export."""
    function(name, lambda m, x: [layer(x) for layer in m.each], shape, each=lambda: nn.ModuleList(modules()))


class Block(nn.Module):
    def __init__(self, channels, out_channels, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, out_channels, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut = nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(
                nn.Conv2d(channels, out_channels, 1, stride), nn.BatchNorm2d(out_channels)
            )

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += self.shortcut(x)
        return self.relu(y)


def resnet():
    stem = [nn.Conv2d(3, 4, 5, 1, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)]
    return nn.Sequential(*stem, Block(4, 4, 1), Block(4, 8, 2), *head)


def in_place(m, x):
    y = m.dense(x)
    y.mul_(m.w).sub_(0.5).relu_().div_(2)
    y[:, 0] += y[:, 1]
    y[:, 2:4] = x[:, :2]
    y[:, 4] = 1.5
    return y


def fill_in(m, x):
    y = x.new_empty(len(x), 6)
    y[:, :4] = x
    y[:, 4:] = m.w
    return y + torch.ones_like(y) + torch.zeros(x.shape[0], 1)


def frames(m, x):
    batch, time = x.shape[:2]
    features = m.bn(m.conv(x.reshape(batch * time, 2, 5, 4))).relu()
    time_major = x.transpose(0, 1).reshape(time * batch, 40)
    return features.view(batch, time, 18).mean(1), features, m.dense(time_major)


IMAGE, SERIES, VECTOR = (B, 4, 7, 6), (B, 4, 9), (B, 4)

case("resnet", resnet, (B, 3, 12, 12))
case("mlp", lambda: nn.Sequential(nn.Linear(4, 7), nn.ReLU(), nn.Dropout(), nn.Linear(7, 3, False)), VECTOR)
case(
    "lenet",
    lambda: nn.Sequential(nn.Conv2d(4, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 3)),
    IMAGE,
)
case("linear_on_rank_4", lambda: nn.Linear(6, 3), IMAGE)
case("unbatched_linear", lambda: nn.Linear(4, 3), (4,), mixes=True)
case("unbatched_conv", lambda: nn.Sequential(nn.Conv2d(4, 3, 3), nn.MaxPool2d(2)), (4, 7, 6), mixes=True)
each(
    "conv2d",
    lambda: [
        nn.Conv2d(4, 3, 1),
        nn.Conv2d(4, 3, (2, 3), stride=(3, 2), padding=(2, 1), bias=False),
        nn.Conv2d(4, 6, 3, padding=(1, 3), dilation=(2, 1), groups=2),
        nn.Conv2d(4, 4, 3, stride=2, groups=4),
        nn.Conv2d(4, 8, 1, groups=4),
        nn.Conv2d(4, 2, 1, stride=2, padding=1),
    ],
    IMAGE,
)
each(
    "conv2d_padding",
    lambda: [
        nn.Conv2d(4, 2, (2, 4), padding="same", dilation=(3, 1)),
        nn.Conv2d(4, 2, 3, padding="valid"),
        *(nn.Conv2d(4, 2, 3, padding=(1, 2), padding_mode=m) for m in ("reflect", "replicate", "circular")),
    ],
    IMAGE,
)
each(
    "conv1d",
    lambda: [nn.Conv1d(4, 6, 3, 2, 2, dilation=2, groups=2), nn.Conv1d(4, 2, 4, padding="same")],
    SERIES,
)
each(
    "batch_norm",
    lambda: [
        nn.BatchNorm2d(4),
        nn.BatchNorm2d(4, affine=False),
        nn.Sequential(nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, padding=1)),
        nn.Sequential(nn.BatchNorm2d(4), nn.Conv2d(4, 6, 3, groups=2), nn.BatchNorm2d(6)),
        nn.Sequential(nn.Conv2d(4, 2, 5), nn.Flatten(), nn.BatchNorm1d(12), nn.Linear(12, 3)),
        nn.Sequential(nn.ReLU(), nn.Flatten(2), nn.BatchNorm1d(4), nn.Linear(42, 2), nn.BatchNorm1d(4)),
    ],
    IMAGE,
)
each(
    "max_pool",
    lambda: [
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool2d((2, 3), (2, 2), (1, 0), ceil_mode=True),
        nn.MaxPool2d(2, 1, 1, dilation=(2, 3)),
        nn.MaxPool2d(1, 2),
        nn.AdaptiveMaxPool2d((3, None)),
        nn.Sequential(nn.Flatten(2), nn.MaxPool1d(4, 3, 1, 2, ceil_mode=True), nn.AdaptiveMaxPool1d(5)),
    ],
    IMAGE,
)
each(
    "max_pool_indices",
    lambda: [
        nn.MaxPool2d(3, 2, 1, return_indices=True),
        nn.AdaptiveMaxPool2d((2, 4), return_indices=True),
        nn.Sequential(nn.Flatten(2), nn.MaxPool1d(5, padding=2, return_indices=True)),
    ],
    IMAGE,
)
each(
    "average_pool",
    lambda: [
        nn.AvgPool2d(2),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d((3, 2), 2, 1, count_include_pad=False),
        nn.AvgPool2d(2, ceil_mode=True, divisor_override=3),
        nn.AdaptiveAvgPool2d((3, 8)),
        nn.Sequential(nn.Flatten(2), nn.AvgPool1d(4, 3, 2, True, False), nn.AdaptiveAvgPool1d(4)),
    ],
    IMAGE,
)
each(
    "dropout_in_eval",
    lambda: [nn.Dropout(inplace=False), nn.Dropout2d(), nn.AlphaDropout(), nn.FeatureAlphaDropout()],
    IMAGE,
)
function(
    "reductions",
    lambda m, x: (x.mean((2, 3)), x.sum(1, keepdim=True), x.amax((1, -1)), x.flatten(1).mean(-1)),
    IMAGE,
)
function(
    "maxima",
    lambda m, x: (*x.max(1), x.argmax(-1, keepdim=True).flip(1), torch.maximum(x, x.flip(2)), x.maximum(m.w)),
    SERIES,
    w=(9,),
)
function(
    "matmul",
    lambda m, x: (x @ m.right, m.left @ x, x @ m.right[:, 0], m.left[0] @ x, x[:, 0].mm(m.right)),
    SERIES,
    left=(3, 4),
    right=(9, 2),
)
function(
    "matmul_by_stacks",
    lambda m, x: (x @ m.right, m.left @ x, torch.bmm(x[:, 0], m.right[0].expand(x.shape[0], -1, -1))),
    IMAGE,
    left=(4, 2, 7),
    right=(4, 6, 3),
)
function(
    "addmm",
    lambda m, x: (torch.addmm(m.b, x, m.w, beta=0.5, alpha=-2), torch.addmm(x, x, m.w), m.w.mm(x.T)),
    VECTOR,
    w=(4, 4),
    b=(4,),
)
function(
    "scalars",
    lambda m, x: (x * 3, x / 4, -x, x + 1, 2 - x, x - 0.5, torch.rsub(x, 1, alpha=2), x * 0, sum([x, x])),
    VECTOR,
)
function(
    "constants",
    lambda m, x: (x * m.c, x / (m.row.abs() + 1), m.all - x, x + m.one, x * m.one, x[:, :1, :1] * m.all),
    IMAGE,
    c=(4, 1, 1),
    row=(6,),
    all=(4, 7, 6),
    one=(),
)
function(
    "normalized_input",
    lambda m, x: m.conv((x - m.mean) / (m.std.exp() + torch.tensor(0.5))),
    IMAGE,
    mean=(1, 4, 1, 1),
    std=(4, 1, 1),
    conv=lambda: nn.Conv2d(4, 2, 3),
)
function(
    "sums",
    lambda m, x, y: (x + y, torch.sub(y, x, alpha=3), x - x.mean(-1, keepdim=True), x[:, :, :1] + y[:, :1]),
    SERIES,
    SERIES,
)
function("in_place", in_place, VECTOR, dense=lambda: nn.Linear(4, 6), w=(6,))
function("fill_in", fill_in, VECTOR, w=(2,))
function(
    "reshapes",
    lambda m, x: (
        x.permute(0, 3, 1, 2).reshape(x.shape[0], 2, 84).relu(),
        x.transpose(1, 2).contiguous().view(-1, 7, 24).unsqueeze(1).squeeze(1),
        x.movedim(1, -1).unflatten(2, (2, 3)).double().float().clone().detach(),
        F.pixel_shuffle(x, 2),
        x.mean((2, 3), keepdim=True).view_as(x[:, :, 0, 0]).type_as(x),
        x + torch.arange(6).type_as(x),
    ),
    IMAGE,
)
function(
    "slices",
    lambda m, x: (x[:, 1::2, -3:].relu(), x[..., 2], x.narrow(2, 1, 3), *x.chunk(2, 2), x.unbind(1)[3]),
    SERIES,
)
function(
    "reorderings",
    lambda m, x: (
        x.flip(1, 2),
        x.roll((1, -2), (1, 2)),
        x.repeat(1, 2, 1),
        x[:, :1].expand(-1, 3, -1),
        x.unfold(2, 3, 2),
        x.repeat_interleave(2, dim=1),
        x.split([1, 3], 1)[1].tril(),
    ),
    SERIES,
)
function(
    "joins",
    lambda m, x: (
        torch.cat([x.relu(), x, m.dense(x)], -1).relu(),
        torch.stack([x, -x], 1).amax(1),
        torch.cat([m.token.expand(x.shape[0], -1, -1), x], 1),
        torch.stack([x, x * 2]),
        torch.hstack([x, x]),
    ),
    SERIES,
    dense=lambda: nn.Linear(9, 2),
    token=(1, 1, 9),
)
function(
    "pads",
    lambda m, x: (F.pad(x, (1, -2, 0, 1)), F.pad(x, (2, 1), value=1.5), F.max_pool1d(F.pad(x, (1, 1)), 2)),
    SERIES,
)
function(
    "padded_shortcut",
    lambda m, x: (m.conv(x) + F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 2, 2))).relu(),
    IMAGE,
    conv=lambda: nn.Conv2d(4, 8, 3, 2, 1),
)
function("shared_module", lambda m, x: m.dense(m.dense(x).relu()) + x, VECTOR, dense=lambda: nn.Linear(4, 4))
function("odd_outputs", lambda m, x: (x, *[x.relu()] * 2, m.w, m.w.expand(x.shape[0], 3)), VECTOR, w=(3,))
function("shared_input", lambda m, x, offset: (x + offset).relu(), SERIES, (9,))
function(
    "batch_second",
    lambda m, x: (m.dense(x).relu(), m.dense(x.mean(0))),
    (7, B, 4),
    dense=lambda: nn.Linear(4, 3),
)
function(
    "batch_merged_with_time",
    frames,
    (B, 3, 2, 5, 4),
    conv=lambda: nn.Conv2d(2, 3, 3, stride=2, padding=(2, 1), dilation=(2, 1)),
    bn=lambda: nn.BatchNorm2d(3),
    dense=lambda: nn.Linear(40, 2),
)
function("squeeze_all", lambda m, x: m.dense(x).squeeze(), VECTOR, dense=lambda: nn.Linear(4, 1))
function(
    "mixes_by_mean",
    lambda m, x: m.conv(x - 0.5 * x.mean(0)).relu(),
    IMAGE,
    conv=lambda: nn.Conv2d(4, 2, 3, padding=1),
    mixes=True,
)
function("mixes_by_roll", lambda m, x: (x + x.roll(1, 0)) @ m.w, VECTOR, w=(4, 3), mixes=True)
each(
    "smooth_activations",
    lambda: [
        *(nn.Sigmoid(), nn.Tanh(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.LogSigmoid()),
        *(nn.ELU(0.7), nn.SELU(), nn.CELU(2), nn.Softplus(2, 5), nn.Softsign(), nn.Tanhshrink(), nn.GLU()),
    ],
    VECTOR,
)
each(
    "straight_activations",
    lambda: [
        *(nn.LeakyReLU(0.13), nn.PReLU(4), nn.PReLU(), nn.ReLU6(), nn.Hardtanh(-0.3, 0.8)),
        *(nn.Hardswish(), nn.Hardsigmoid(), nn.Softshrink(), nn.Hardshrink(), nn.Threshold(0.25, -1)),
    ],
    SERIES,
)
function(
    "functions",
    lambda m, x: (
        *(x.exp(), (x.abs() + 0.1).log(), (x * x + 1).sqrt(), (x.square() + 0.5).rsqrt(), 1 / (x + 9)),
        *(x.sign(), x**3, 2**x, x.abs() ** 1.5, x.sin(), x.erf(), m.w / (x.relu() + 1)),
        *(x.clamp(-1, 0.5), x.clamp(max=0.1), x.clamp(min=m.w), torch.minimum(x, x.flip(1))),
        torch.max(x, torch.zeros_like(x)),
    ),
    VECTOR,
    w=(4,),
)
function(
    "choices",
    lambda m, x, y: (
        *(torch.where(x > y, x, 2 * y), torch.where(x <= 0.25, m.w, 1.5), x.masked_fill(m.w < 0, 3)),
        *(torch.where(x > 0.5, x.log(), 0), torch.where(torch.arange(4) > 1, x, y), x * (y >= 0)),
        *((x > 0) & (y < 0), (x > 0) | ~(y < 0), (x > 0) ^ (m.w > 0), x.relu() == 0, x.relu().bool()),
        *((x > 0).sum(1), (x > 0).any(1), (x > -1).all(1), (x > 0) + (y > 0)),
    ),
    VECTOR,
    VECTOR,
    w=(4,),
)
function(
    "products",
    lambda m, x, y: (
        *(x * y, x * y.mean(2, keepdim=True), x / (y * y + 1), x @ y.mT, x[:, None] @ y[:, :, :, None]),
        torch.einsum("bij,bik->bjk", x, y),
    ),
    SERIES,
    SERIES,
)
each(
    "transposed_convolutions",
    lambda: [
        nn.ConvTranspose2d(4, 3, 2, 2),
        nn.ConvTranspose2d(4, 6, (3, 4), (2, 3), (1, 2), output_padding=(1, 2), groups=2),
        nn.ConvTranspose2d(4, 2, (1, 3), (3, 1), dilation=2, output_padding=(2, 0), bias=False),
        nn.Sequential(nn.Flatten(2), nn.ConvTranspose1d(4, 2, 5, 2, 1)),
    ],
    IMAGE,
)
each(
    "volumes",
    lambda: [
        nn.Conv3d(2, 4, (3, 2, 3), (2, 1, 2), (1, 0, 1), groups=2),
        nn.Conv3d(2, 1, 2, padding=1, dilation=2, padding_mode="replicate"),
        nn.ConvTranspose3d(2, 2, 3, 2, 1),
        *(
            nn.MaxPool3d(2),
            nn.AvgPool3d(3, 2, 1),
            nn.AdaptiveAvgPool3d(2),
            nn.Upsample(scale_factor=2, mode="trilinear"),
        ),
    ],
    (B, 2, 4, 5, 3),
)
each(
    "resizing",
    lambda: [
        *(
            nn.Upsample(scale_factor=2),
            nn.Upsample((5, 13)),
            nn.Upsample(scale_factor=0.6, mode="nearest-exact"),
        ),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.UpsamplingBilinear2d((12, 11))),
        nn.Upsample((9, 4), mode="bicubic"),
        nn.Sequential(nn.Flatten(2), nn.Upsample(scale_factor=1.5, mode="linear")),
        *(nn.ReflectionPad2d(2), nn.ReplicationPad2d((1, 0, 2, 1))),
    ],
    IMAGE,
)
function(
    "indexing",
    lambda m, x: (
        *(x[:, [2, 0, 0]], x[:, [0, 1], [8, 3]], x[..., torch.arange(8, 0, -2)], x[torch.arange(len(x)), 1]),
        x.index_select(2, torch.tensor([4, 1])),
        x.gather(1, torch.tensor([[[3], [0]]]).expand(len(x), -1, 9)),
    ),
    SERIES,
)
function(
    "statistics",
    lambda m, x: (
        *(x.var(2), x.std((1, 2), correction=0), x.norm(dim=1), x.norm(1, dim=2), x.amin(1), *x.min(2)),
        *(x.cumsum(1), x.cumsum(2), x.logsumexp(2), F.cosine_similarity(x, x.flip(2))),
    ),
    SERIES,
)
each(
    "norms",
    lambda: [
        *(nn.LayerNorm(6), nn.LayerNorm((7, 6), 0.1, bias=False), nn.RMSNorm(6), nn.GroupNorm(2, 4)),
        *(nn.InstanceNorm2d(4), Model(lambda m, x: F.normalize(x))),
        *(nn.Softmax(1), nn.Softmax(-1), nn.LogSoftmax(2)),
    ],
    IMAGE,
)


def attends(m, x, y):
    keep = y[:, :, :1, :1].mT.transpose(1, 3) > -0.3  # some samples have no key left
    yield F.scaled_dot_product_attention(x, x.flip(3), y, is_causal=True)
    yield F.scaled_dot_product_attention(x, x, y, keep)
    yield F.scaled_dot_product_attention(x, x[:, :2], y[:, :2], m.offsets, scale=0.3, enable_gqa=True)
    scores = x @ y.mT
    yield scores.masked_fill(~keep, -1e9).softmax(3)
    yield (scores + (1 - keep.float()) * torch.finfo(x.dtype).min).softmax(3)
    yield (scores + torch.full((4, 4), -torch.inf).triu(1)).softmax(3) @ y
    yield scores.masked_fill(m.causal == 0, -torch.inf).softmax(3)


function(
    "attention",
    lambda m, x, y: list(attends(m, x, y)),
    (B, 4, 4, 6),
    (B, 4, 4, 6),
    offsets=(4, 4),
    causal=torch.ones(4, 4).tril(),
)
case("encoder_layer", lambda: nn.TransformerEncoderLayer(8, 2, 12, activation="gelu"), (5, B, 8))
function("recurrent", lambda m, x: m.gru(x)[0], (B, 2, 3), gru=lambda: nn.GRU(3, 4, batch_first=True))
