"""Each family of ATen operators is read as PyTorch computes it, and written back alike.

A family is one program with many outputs, since exporting is what takes the time.
"""

from functools import cache

import pytest
import torch
import torch.nn.functional as F
from programs import Lambda, assert_close, export, in_quantry, in_torch, named, save, warmed
from torch import nn

from support.command import quantry

FAMILIES = {}


def family(*shape, spatial=False, **members):
    """`members` are called to make the layers. `spatial` families work at any height and width."""

    def register(function):
        FAMILIES[function.__name__] = function, shape, spatial, members
        return function

    return register


@family(4, 6, slopes=lambda: nn.PReLU(4, 0.1))
def activations(m, x):
    simple = F.relu, F.relu6, F.hardswish, F.hardsigmoid, F.silu, F.mish, F.gelu, F.selu
    simple += torch.sigmoid, torch.tanh, F.softplus, F.softsign, F.logsigmoid, F.elu
    x = 4 * x
    return [f(x) for f in simple] + [
        F.gelu(x, approximate="tanh"),
        F.leaky_relu(x, 0.2),
        F.celu(x, 0.5),
        F.softplus(x, 2),
        F.hardtanh(x, -2, 3),
        F.threshold(x, 0.5, -1),
        F.glu(x),
        m.slopes(x),
        x.clamp(min=0),
        x.clamp(x.tanh(), x.abs()),
        x.softmax(1),
        x.log_softmax(-1),
    ]


@family(4, 6)
def arithmetic(m, x):
    y, whole = x.abs() + 0.5, (x * 5).long()
    simple = torch.sqrt, torch.rsqrt, torch.log, torch.log2, torch.log10, torch.log1p, torch.exp
    simple += torch.expm1, torch.erf, torch.sin, torch.cos, torch.atan, torch.reciprocal
    return [f(y) for f in simple] + [
        1 - x,
        torch.add(x, y, alpha=2),
        torch.sub(x, y[:, :1], alpha=3),
        x / y,
        y**1.5,
        2**x,
        x.square(),
        -x.sign(),
        x.floor() + x.ceil() + x.round() + x.trunc(),
        x % y,
        torch.fmod(x, y),
        whole // 3,
        whole % 3,
        torch.div(whole, 3, rounding_mode="trunc"),
        whole / 2,
        torch.minimum(x, y) * torch.max(x, -y),
        torch.addcmul(x, x, y, value=2),
        torch.lerp(x, y, 0.3),
        torch.where((x > 0) & (y <= 1) | ~(whole != 2), x, 7.0),
        x.masked_fill(x < 0, float("-inf")).isinf(),
        (x >= 0).float() * y,
    ]


@family(3, 4, 5)
def reductions(m, x):
    return [
        x.mean((2, 3)),
        x.mean(1, keepdim=True),
        x.sum(-1),
        x.prod(1),
        x.amax((1, 3)),
        x.amin(2),
        *x.max(1),
        x.argmin(-1),
        x.cumsum(2),
        x.var(1),
        *torch.std_mean(x, (2, 3), correction=0, keepdim=True),
        x.norm(dim=1),
        x.norm(p=1, dim=2),
        F.normalize(x),
        F.cosine_similarity(x, x[:, :, :1].exp()),
        x.logsumexp(-1),
        (x > 1).any(1),
        (x > -1).all(-1),
    ]


@family(
    4,
    12,
    10,
    spatial=True,
    strided=lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), groups=2),
    same=lambda: nn.Conv2d(4, 4, (4, 3), padding="same", dilation=(1, 2), bias=False),
    mirrored=lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"),
    up=lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
    line=lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 3, 3, dilation=2, padding=4)),
    line_up=lambda: nn.ConvTranspose1d(4, 2, 4, 2, 1),
    dense=lambda: nn.Linear(4, 5),
    plain=lambda: nn.Linear(4, 2, bias=False),
)
def layers(m, x):
    line, last = x.flatten(2), x.permute(0, 2, 3, 1)
    return [
        *(layer(x) for layer in (m.strided, m.same, m.mirrored, m.up)),
        m.line(line),
        m.line_up(line),
        m.dense(last),
        m.plain(x.mean((2, 3))),
        line @ line.mT,
        torch.einsum("bchw,bdhw->bcd", x, x),
        torch.einsum("bchw,bdhw,bd->bc", x, x, x.mean((2, 3))),
        torch.einsum("bchw,oc", x, m.plain.weight),
        torch.einsum("b...w,oc->bo...", x[:, :1], m.plain.weight),
    ]


@family(4, 12, 10, spatial=True)
def pictures(m, x):
    return [
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.max_pool1d(x.flatten(2), 2, dilation=2),
        F.avg_pool2d(x, 3, 2, 1),
        F.avg_pool2d(x, (2, 3), padding=1, count_include_pad=False),
        F.avg_pool2d(x, 2, divisor_override=3),
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, (None, 1)),
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        F.interpolate(x, (7, 23), mode="bilinear", align_corners=True),
        F.interpolate(x[:, :, ::2], x.shape[2:], mode="bilinear"),
        F.pad(x, (1, 2, 0, -1), value=3),
        F.pad(x, (2, 1, 1, 0), "replicate"),
        F.pixel_shuffle(x, 2),
        F.unfold(x, (3, 2), (1, 2), (1, 0), (2, 1)),
        F.local_response_norm(x, 3, alpha=0.5),
    ]


@family(4, 12, 10)
def fixed_pictures(m, x):
    return [
        F.adaptive_avg_pool2d(x, (4, 3)),
        F.adaptive_avg_pool2d(x, (5, 14)),
        F.adaptive_max_pool2d(x, (5, 2)),
        F.adaptive_avg_pool1d(x[:, :, 0], 4),
        F.interpolate(x, (5, 13), mode="nearest-exact"),
        F.interpolate(x, (17, 7), mode="bicubic"),
        F.interpolate(x, (5, 4), mode="bilinear", antialias=True),
        F.interpolate(x[:, :, 0], scale_factor=3, mode="linear"),
        F.pad(x, (1, 2, 2, 1), "circular"),
        F.pixel_unshuffle(x, 2),
        F.channel_shuffle(x, 2),
    ]


@family(
    4,
    5,
    6,
    batch=lambda: nn.BatchNorm2d(4, eps=0.1, momentum=0.3),
    bare=lambda: nn.BatchNorm1d(4, affine=False),
    instance=lambda: nn.InstanceNorm2d(4, affine=True),
    group=lambda: nn.GroupNorm(2, 4),
    layer=lambda: nn.LayerNorm((5, 6), eps=0.01),
    root=lambda: nn.RMSNorm(6),
)
def norms(m, x):
    return [m.bare(x[:, :, 0, 0]), *(f(x) for f in (m.batch, m.instance, m.group, m.layer, m.root))]


@family(4, 6, 8, spatial=True)
def views(m, x):
    batch, _, height, width = x.shape
    shuffled = x.view(batch, 2, 2, height, width).transpose(1, 2).contiguous()
    return [
        shuffled.view(batch, -1, height, width),
        x.reshape(batch, 4, height * width),
        x.flatten(1, 2).unflatten(1, (4, height)).view_as(x) + 1,
        x.movedim(1, -1),
        x.mean((2, 3), keepdim=True).squeeze((2, 3))[:, None],
        x[:, 1:3, -1, 1::2],
        x[:, :, : height // 2, -3:-1],
        x.narrow(1, -2, 2),
        *x.chunk(2, 1),
        *x.split([1, 3], 1),
        *x[:, :2].unbind(1),
        x[:, :1, :1].expand(-1, 3, height, -1) * width,
        x[:, :1].expand_as(x) + x.new_ones(batch, 1, height, 1),
        torch.cat([x, x.flip(2)], 1),
        torch.stack([x, -x], 2),
        x.repeat(1, 2, 1, 2),
        x + torch.arange(width) / width,
        x + torch.sub(*torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")),
    ]


@family(4, 6, table=lambda: nn.Embedding(5, 3), picks=lambda: torch.tensor([2, 0, -1]))
def indexing(m, x):
    ids = x.argmax(1) % 5
    return [
        m.table(ids),
        x[:, m.picks],
        x[:, m.picks, m.picks],
        x.index_select(2, m.picks.abs()),
        x.gather(2, ids[:, None]),
        *x.topk(3),
        x.topk(2, 1, largest=False).values,
        x.scatter(2, ids[:, None, :1], 9.0),
        x.scatter_add(2, ids[:, None], x[:, :1]),
        x.roll((1, -2), (1, 2)),
        x.repeat_interleave(2, 1),
        x.unfold(2, 3, 2),
        x.tril(1) + torch.eye(4, 6) + torch.linspace(-1, 1, 6),
    ]


@family(4, 6, picks=lambda: torch.tensor([2, 0]))
def writes(m, x):
    y = x * 2
    earlier_view, earlier_copy = y[:, 1:], y.transpose(1, 2).reshape(-1, 24)
    y[:, :2].mul_(3).relu_()
    y[:, -1] = 5
    y.transpose(1, 2)[:, ::2] += x[:, :1, ::2].mT
    y.view(-1, 24)[:, 3:5].neg_()
    canvas = x.new_zeros(x.shape[0], 6, 6)
    canvas[:, 1:5] = x
    canvas[:, m.picks] = x[:, :2]
    canvas[canvas < -1] = 0
    first, second = (x + 1).chunk(2, 1)
    first += second
    x.sigmoid_()
    with torch.no_grad():
        frozen = x + 1
    return y, earlier_view, earlier_copy, canvas, first, x, frozen


@family(
    5,
    8,
    attention=lambda: nn.MultiheadAttention(8, 2, batch_first=True),
    encoder=lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
)
def attention(m, x):
    heads = x.unflatten(2, (2, 4)).transpose(1, 2)
    places = torch.arange(x.shape[1])
    return [
        F.scaled_dot_product_attention(heads, heads, heads, places[:, None] > places),
        x.diff(2, 1, prepend=x[:, :1]),
        (x > 0).diff(append=x < 1),
        x.index_copy(-1, torch.tensor([3, 0]), 2 * x[..., :2]),
        m.attention(x, x, x)[0],
        m.encoder(x),
        F.scaled_dot_product_attention(heads, heads, heads, is_causal=True, scale=0.3),
    ]


@family(
    3,
    4,
    lstm=lambda: nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
    gru=lambda: nn.GRU(4, 5, bias=False, batch_first=True),
    cell=lambda: nn.LSTMCell(4, 2),
)
def recurrent(m, x):
    y, (h, c) = m.lstm(x)
    return y, h.transpose(0, 1), c[-1], m.gru(x)[0], *m.cell(x[:, 0])


@cache
def exported(name, dynamic):
    """The module, its program, and inputs of other sizes wherever those are dynamic."""
    function, shape, spatial, members = FAMILIES[name]
    example = torch.randn(2, *shape)
    net = warmed(Lambda(function, **{key: make() for key, make in members.items()}), example)
    axes = () if not dynamic else (0, 2, 3) if spatial else (0,)
    sizes = [size + 3 * (axis in axes) for axis, size in enumerate(example.shape)]
    return net, export(net, [example], axes), [torch.randn(sizes)]


def check_both_ways(net, program, inputs, folder):
    want, data = in_torch(net, inputs), named(program, inputs)
    source = save(program, folder / "in.pt2")
    assert_close(in_quantry(source, data), want)
    quantry("convert", source, "-o", folder / "out.pt2")
    assert_close(in_torch(torch.export.load(folder / "out.pt2").module(), inputs), want)
    assert_close(in_quantry(folder / "out.pt2", data), want)


@pytest.mark.parametrize("name", FAMILIES)
def test_as_exported_with_dynamic_sizes(name, tmp_path):
    check_both_ways(*exported(name, True), tmp_path)


@pytest.mark.parametrize("name", FAMILIES)
def test_decomposed_with_static_sizes(name, tmp_path):
    net, program, inputs = exported(name, False)
    check_both_ways(net, program.run_decompositions(), inputs, tmp_path)
