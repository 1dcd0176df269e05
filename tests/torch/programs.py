"""Exports modules, and runs programs in PyTorch and in Quantry on the same tensors."""

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # noqa: F401 (registers quantized_decomposed)
import torchao.quantization.quant_primitives  # noqa: F401 (registers dequantize_affine)
from torch import nn
from torch.utils._pytree import tree_leaves

from support.command import predict, quantry

DYNAMIC = torch.export.Dim.DYNAMIC
QUICK = ("--effort", "fast", "--threads", 1)


class Lambda(nn.Module):
    """`function(self, *inputs)`, with the named layers, parameters and buffers as attributes."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if isinstance(member, nn.Module | nn.Parameter):
                setattr(self, name, member)
            else:
                self.register_buffer(name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def warmed(net, *inputs):
    """In eval mode, with BatchNorm parameters and statistics that differ from the defaults."""
    norms = [m for m in net.modules() if isinstance(m, nn.modules.batchnorm._NormBase)]
    momenta = [norm.momentum for norm in norms]
    with torch.no_grad():
        for norm in norms:
            norm.momentum = 1.0
            if norm.affine:
                norm.weight.uniform_(0.5, 1.5)
                norm.bias.normal_(0, 0.2)
        net.train()(*(x.clone() for x in inputs))
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    return net.eval()


def export(net, inputs, axes=(0,)):
    """With these axes of every input dynamic."""
    shapes = torch.export.ShapesCollection()
    inputs = tuple(x.clone() for x in inputs)
    for x in inputs:
        shapes[x] = {axis: DYNAMIC for axis in axes if axis < x.dim()}
    return torch.export.export(net, inputs, dynamic_shapes=shapes if axes else None)


def save(program, path):
    torch.export.save(program, path)
    return path


def in_torch(module, inputs):
    """The tensors among the results, in order."""
    with torch.no_grad():
        results = tree_leaves(module(*(x.clone() for x in inputs)))
    return [y.numpy() for y in results if isinstance(y, torch.Tensor)]


def named(program, inputs):
    names = [name for name in program.graph_signature.user_inputs if isinstance(name, str)]
    return {name: x.numpy() for name, x in zip(names, inputs, strict=True)}


def in_quantry(path, data):
    return list(predict(path, data, "--threads", 1).values())


def quantize(program, inputs, folder, *options, output="q.pt2"):
    """The path of what `quantry ptq` makes of the program. Its samples are in data.npz."""
    np.savez(folder / "data.npz", **named(program, inputs))
    source = save(program, folder / "float.pt2")
    quantry("ptq", source, "--data", folder / "data.npz", "-o", folder / output, *QUICK, *options)
    return folder / output


def targets(program):
    return [str(node.target) for node in program.graph.nodes if node.op == "call_function"]


def assert_close(got, want, tolerance=2e-5):
    """Each array to within a share of its largest element."""
    assert len(got) == len(want)
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert ours.size == theirs.size, f"output {index}"
        reach = float(np.abs(theirs[np.isfinite(theirs)].astype(np.float64)).max(initial=0))
        np.testing.assert_allclose(
            ours.reshape(theirs.shape).astype(np.float64),
            theirs.astype(np.float64),
            rtol=0,
            atol=tolerance * max(reach, 1e-3),
            err_msg=f"output {index}",
        )
