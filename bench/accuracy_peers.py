"""The peers' side of accuracy.py, each in a process that imports only what it needs.

accuracy_peers.py onnxruntime|torchao|aimet|aimet-adaround BITS FILE

It reads `float.onnx` or `float.pt2`, and `fitted.npz`. All give each channel of a weight its own
scale, and activations 8 bits.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


def rows() -> list[dict[str, Any]]:
    data = dict(np.load("fitted.npz"))
    count = len(next(iter(data.values())))
    return [{name: x[i : i + 1] for name, x in data.items()} for i in range(count)]


def onnxruntime(bits: int, output: str) -> None:
    """Min/max ranges, its default."""
    from onnxruntime import quantization

    samples = iter(rows())

    class Reader:
        def get_next(self) -> object:
            return next(samples, None)

    kind = quantization.QuantType[f"QInt{bits}"]
    quantization.quantize_static("float.onnx", output, Reader(), per_channel=True, weight_type=kind)


def torchao(bits: int, output: str) -> None:
    """PT2E with the XNNPACK quantizer, which leaves attention and norms in float."""
    import torch
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

    top = 2 ** (bits - 1) - 1
    config = xnnpack.get_symmetric_quantization_config(True, weight_qmin=-top, weight_qmax=top)
    samples = [tuple(map(torch.tensor, row.values())) for row in rows()]
    quantizer = xnnpack.XNNPACKQuantizer()
    if samples[0][0].is_floating_point():
        quantizer.set_global(config)
    else:  # it would quantize a mask's integer arithmetic, and fail
        quantizer.set_module_type(torch.nn.Linear, config)
        quantizer.transform_for_annotation = lambda model: model  # which makes scalars float
    model = prepare_pt2e(torch.export.load("float.pt2").module(), quantizer)
    with torch.no_grad():
        for sample in samples:
            model(*sample)
    torch.export.save(torch.export.export(convert_pt2e(model), samples[0]), output)


def aimet(bits: int, output: str, learns_rounding: bool = False) -> None:
    """For the HTP: equalization, enhanced ranges, and SeqMSE or AdaRound, at their defaults."""
    import aimet_onnx
    import onnx
    from aimet_onnx.cross_layer_equalization import equalize_model

    model, samples = onnx.load("float.onnx"), rows()
    equalize_model(model)
    scheme = "tf_enhanced" if learns_rounding or bits == 8 else "min_max"  # as SeqMSE demands
    sim = aimet_onnx.QuantizationSimModel(
        model, param_type=f"int{bits}", quant_scheme=scheme, config_file="htp_v73"
    )
    if learns_rounding:
        aimet_onnx.apply_adaround(sim, samples)
    elif bits < 8:
        aimet_onnx.apply_seq_mse(sim, samples[:: max(len(samples) // 16, 1)])
    sim.compute_encodings(samples)
    onnx.save(sim.to_onnx_qdq(prequantize_constants=True), output)


if __name__ == "__main__":
    peers: dict[str, Callable[[int, str], None]] = {
        "onnxruntime": onnxruntime,
        "torchao": torchao,
        "aimet": aimet,
        "aimet-adaround": partial(aimet, learns_rounding=True),
    }
    peers[sys.argv[1]](int(sys.argv[2]), sys.argv[3])
