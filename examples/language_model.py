"""Quantizes a causal language model for an NPU, and generates text with the written graphs.

    python examples/language_model.py HuggingFaceTB/SmolLM2-135M-Instruct --text wiki.txt

Needs torch, transformers and onnxruntime. The model is fitted once, on whole sequences of the text.
A prefill graph, which reads several tokens at once, and a decode graph, which reads one, take that
fit over. Both have fixed shapes, and either can go on from the other's cache.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

import quantry


class Whole(torch.nn.Module):
    """The logits of whole sequences."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, ids: torch.Tensor, positions: torch.Tensor) -> Any:
        mask = torch.ones_like(ids)
        return self.net(ids, attention_mask=mask, position_ids=positions, use_cache=False).logits


class Step(torch.nn.Module):
    """The logits of some more tokens, and their keys and values in each layer."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(
        self, ids: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor
    ) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.net(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        entries = (x for layer in cache.layers for x in (layer.keys, layer.values))
        return result.logits, *(x[:, :, -ids.shape[1] :] for x in entries)


def export(module: torch.nn.Module, inputs: list[torch.Tensor], path: Path) -> Path:
    torch.export.save(torch.export.export(module.eval(), tuple(inputs)), path)
    return path


def export_step(net: Any, tokens: int, context: int, path: Path) -> Path:
    ids, mask = torch.zeros(1, tokens).long(), torch.ones(1, context + tokens).long()
    layers = net(ids, use_cache=True).past_key_values.layers
    shapes = (x.shape for layer in layers for x in (layer.keys, layer.values))
    past = [torch.zeros(1, heads, context, size) for _, heads, _, size in shapes]
    return export(Step(net), [ids, torch.arange(tokens)[None], mask, *past], path)


class Generator:
    """Keeps the cache of the latest tokens, newest last, and masks the places not yet filled."""

    def __init__(self, prefill: Path, decode: Path) -> None:
        self.graphs = [onnxruntime.InferenceSession(path) for path in (prefill, decode)]
        self.cache = [np.zeros(x.shape, np.float32) for x in self.graphs[0].get_inputs()[3:]]
        self.position = 0

    def read(self, ids: list[int]) -> int:
        """Returns the most likely token after these."""
        for graph in self.graphs:
            ports = graph.get_inputs()
            count, places = ports[0].shape[1], ports[2].shape[1]
            while len(ids) >= count:
                positions = np.arange(self.position, self.position + count)
                self.position += count
                mask = (np.arange(places) >= places - self.position).astype(np.int64)
                inputs = [np.array([ids[:count]]), positions[None], mask[None], *self.cache]
                feed = {port.name: x for port, x in zip(ports, inputs, strict=True)}
                logits, *entries = graph.run(None, feed)
                pairs = zip(self.cache, entries, strict=True)
                self.cache = [np.concatenate(pair, 2)[:, :, count:] for pair in pairs]
                ids = ids[count:]
        return int(logits[0, -1].argmax())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--text", type=Path, required=True, help="plain text to calibrate on")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--context", type=int, default=256, help="tokens in the cache")
    parser.add_argument("--chunk", type=int, default=32, help="tokens that prefill reads at once")
    parser.add_argument("--samples", type=int, default=32, help="sequences to calibrate on")
    parser.add_argument("--target", default="qnn-htp")
    parser.add_argument("--bits", default="w8a16")
    parser.add_argument("--block-size", type=int)
    parser.add_argument("--cache-bits", type=int)
    parser.add_argument("--folder", type=Path, default=Path("language_model"))
    return parser.parse_args()


@torch.no_grad()
def quantize(args: argparse.Namespace, sequences: torch.Tensor) -> list[Path]:
    net = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    positions = torch.arange(args.context).repeat(len(sequences), 1)
    args.folder.mkdir(parents=True, exist_ok=True)
    whole = export(Whole(net), [sequences[:1], positions[:1]], args.folder / "whole.pt2")
    steps = [
        export_step(net, tokens, args.context, args.folder / f"{name}.pt2")
        for name, tokens in (("prefill", args.chunk), ("decode", 1))
    ]
    del net
    written = [path.with_suffix(".onnx") for path in steps]
    result = quantry.ptq(
        whole,
        {"ids": sequences, "positions": positions},
        also=dict(zip(steps, written, strict=True)),
        target=args.target,
        bits=args.bits,
        block_size=args.block_size,
        cache_bits=args.cache_bits,
    )
    print(result)
    return written


def main() -> None:
    args = parse_arguments()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    text = tokenizer(args.text.read_text(encoding="utf-8")).input_ids
    count = min(args.samples, len(text) // args.context)
    ids = tokenizer(args.prompt).input_ids
    if count == 0:
        raise SystemExit(f"{args.text} has fewer than {args.context} tokens")
    if not 0 < len(ids) <= args.context - args.tokens:
        raise SystemExit("the prompt must not be empty, and must fit in --context with --tokens")
    sequences = torch.tensor(text[: count * args.context]).reshape(count, -1)

    generator = Generator(*quantize(args, sequences))
    ids.append(generator.read(ids))
    for _ in range(args.tokens - 1):
        if ids[-1] != tokenizer.eos_token_id:
            ids.append(generator.read(ids[-1:]))
    print(tokenizer.decode(ids))


if __name__ == "__main__":
    main()
