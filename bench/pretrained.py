"""PTQ of timm's pretrained ResNet-18, by Quantry and by torchao, on scikit-image's photographs.

Both quantize for XNNPACK (w8a8, weights per channel) from the same crops, and both results run in
PyTorch. Calibration and scoring take their crops from different photographs. Run it in the
environment of `make test-torch`; the weights come from Hugging Face.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import timm
import torch
import torch.ao.quantization.fx._decomposed  # noqa: F401 (registers quantized_decomposed)
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from torch import Tensor, nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchvision.transforms import v2

# Those that come with the package, dealt alternately to the two sides.
PHOTOGRAPHS = [
    *("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "hubble_deep_field"),
    *("retina", "camera", "coins", "clock", "brick", "grass", "gravel", "moon"),
]
BATCH = 16


def crops(names: list[str], count: int, config: dict[str, Any]) -> Tensor:
    """`count` random crops of each photograph, normalised for the model."""
    crop = v2.RandomResizedCrop(config["input_size"][1:], scale=(0.25, 1))
    normalise = v2.Normalize(config["mean"], config["std"])
    pixels = (torch.from_numpy(np.atleast_3d(getattr(skimage.data, name)())) for name in names)
    pictures = [each.permute(2, 0, 1).expand(3, -1, -1) / 255 for each in pixels]
    return torch.stack([normalise(crop(each)) for _ in range(count) for each in pictures])


def logits(module: nn.Module, images: Tensor) -> Tensor:
    with torch.no_grad():
        return torch.cat([module(batch) for batch in torch.split(images, BATCH)])


def by_torchao(program: Path, images: Tensor) -> nn.Module:
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    prepared = prepare_pt2e(torch.export.load(program).module(), quantizer)
    logits(prepared, images)
    converted: nn.Module = convert_pt2e(prepared)
    return converted


def by_quantry(command: Path, program: Path, images: Tensor, effort: str) -> nn.Module:
    data, output = program.with_name("images.npy"), program.with_name("quantized.pt2")
    np.save(data, images.numpy())
    job = [command, "ptq", program, "--data", data, "--target", "xnnpack", "--effort", effort]
    threads = ["--threads", torch.get_num_threads()]
    subprocess.run(list(map(str, [*job, *threads, "-o", output])), check=True, capture_output=True)
    return torch.export.load(output).module()


def report(name: str, want: Tensor, got: Tensor) -> None:
    sqnr = 10 * torch.log10(want.square().sum() / (want - got).square().sum())
    agreeing = int((want.argmax(1) == got.argmax(1)).sum())
    print(f"| {name} | {sqnr:.1f} dB | {agreeing / len(want):.1%} ({agreeing} of {len(want)}) |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantry", type=Path, default=Path("build/quantry"))
    parser.add_argument("--calibration-crops", type=int, default=9, help="of each photograph")
    parser.add_argument("--scoring-crops", type=int, default=24, help="of each photograph")
    parser.add_argument("--efforts", nargs="+", default=["fast", "normal"])
    args = parser.parse_args()

    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    calibration = crops(PHOTOGRAPHS[0::2], args.calibration_crops, config)
    scoring = crops(PHOTOGRAPHS[1::2], args.scoring_crops, config)
    want = logits(model, scoring)

    print("| PTQ by | SQNR of the logits | Top-1 agreement with float |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        program, batch = Path(scratch, "float.pt2"), {0: torch.export.Dim.DYNAMIC}
        exported = torch.export.export(model, (calibration[:2],), dynamic_shapes=(batch,))
        torch.export.save(exported, program)
        report("torchao", want, logits(by_torchao(program, calibration), scoring))
        for effort in args.efforts:
            quantized = by_quantry(args.quantry, program, calibration, effort)
            report(f"Quantry, `--effort {effort}`", want, logits(quantized, scoring))


if __name__ == "__main__":
    main()
