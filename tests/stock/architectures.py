"""Small random configurations of the transformers library's own models, exported unchanged."""

from pathlib import Path

import numpy as np
import torch
import transformers as hf
from torch.utils._pytree import tree_leaves

SAMPLES, TOKENS, VOCABULARY, CACHE = 24, 16, 200, 32
SIZE = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = SIZE | {"intermediate_size": 128}
DECODER = ENCODER | {"vocab_size": VOCABULARY, "num_key_value_heads": 2, "head_dim": 16}
PATCHES = ENCODER | {"image_size": 32, "patch_size": 8, "num_labels": 10}
SEQ2SEQ = {"d_model": 64} | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 128}.items()
}


def pictures(side):
    return {"pixel_values": torch.randn(SAMPLES, 3, side, side)}


def tokens(length=TOKENS):
    return {"input_ids": torch.randint(1, VOCABULARY, (SAMPLES, length))}


def padded_tokens():
    lengths = torch.randint(3, TOKENS + 1, (SAMPLES, 1))
    mask = (torch.arange(TOKENS) < lengths).long()
    return {"input_ids": tokens()["input_ids"] * mask, "attention_mask": mask}


def swin():
    sizes = {"embed_dim": 32, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
    config = hf.SwinConfig(image_size=64, patch_size=4, num_labels=10, **sizes)
    config._attn_implementation = "eager"  # torch.onnx fails on its default attention
    return hf.SwinForImageClassification(config), pictures(64)


def bert():
    config = hf.BertConfig(vocab_size=VOCABULARY, num_labels=10, **ENCODER)
    segments = {"token_type_ids": torch.randint(0, 2, (SAMPLES, TOKENS))}
    return hf.BertForSequenceClassification(config), padded_tokens() | segments


def distilbert():
    sizes = {"dim": 64, "n_layers": 2, "n_heads": 4, "hidden_dim": 128}
    config = hf.DistilBertConfig(vocab_size=VOCABULARY, num_labels=10, **sizes)
    return hf.DistilBertForSequenceClassification(config), padded_tokens()


def detr():
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
    backbone = hf.ResNetConfig(out_features=["stage2"], **sizes)
    config = hf.DetrConfig(backbone_config=backbone, num_queries=10, num_labels=10, **SEQ2SEQ)
    return hf.DetrForObjectDetection(config), pictures(32)


def whisper():
    config = hf.WhisperConfig(num_mel_bins=16, max_source_positions=20, **SEQ2SEQ)
    return hf.WhisperModel(config).encoder, {"input_features": torch.randn(SAMPLES, 16, 40)}


ENCODERS = {
    "vit": lambda: (hf.ViTForImageClassification(hf.ViTConfig(**PATCHES)), pictures(32)),
    "deit": lambda: (
        hf.DeiTForImageClassificationWithTeacher(hf.DeiTConfig(**PATCHES)),
        pictures(32),
    ),
    "swin": swin,
    "bert": bert,
    "distilbert": distilbert,
    "detr": detr,
    "whisper": whisper,
}
GPT2 = {"n_embd": 64, "n_layer": 2, "n_head": 4, "bos_token_id": 0, "eos_token_id": 0}
WINDOWED = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
DECODERS = {
    "llama": lambda: hf.LlamaConfig(tie_word_embeddings=True, **DECODER),
    "qwen2": lambda: hf.Qwen2Config(**DECODER),
    "qwen3": lambda: hf.Qwen3Config(**DECODER),
    "gemma": lambda: hf.GemmaConfig(**DECODER),
    "gemma3": lambda: hf.Gemma3TextConfig(query_pre_attn_scalar=16, **WINDOWED, **DECODER),
    "gpt2": lambda: hf.GPT2Config(vocab_size=VOCABULARY, **GPT2),
}


class Plain(torch.nn.Module):
    """Tensors in, and the first result out."""

    def __init__(self, net, names, **fixed):
        super().__init__()
        self.net, self.names, self.fixed = net, list(names), fixed

    def forward(self, *inputs):
        return self.net(**dict(zip(self.names, inputs, strict=True)), **self.fixed)[0]


class WithPast(torch.nn.Module):
    """Each layer's keys and values are inputs, and come out again with the new ones."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, ids, mask, positions, *past):
        cache = hf.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.net(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def enliven(net):
    """Fresh weights are so small that attention is uniform, and fresh norms change nothing."""
    with torch.no_grad():
        for name, parameter in net.named_parameters():
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
            elif "emb" not in name and parameter.dim() == 2:
                parameter.normal_(0, 0.8 / max(parameter.shape) ** 0.5)
    return net.eval()


def with_past(net):
    heads = getattr(net.config, "num_key_value_heads", 4)
    starts = torch.randint(0, TOKENS - 1, (SAMPLES, 1))
    data = tokens(1) | {
        "attention_mask": (torch.arange(TOKENS) >= starts).long(),
        "position_ids": TOKENS - 1 - starts,
    }
    for name in ("key_0", "value_0", "key_1", "value_1"):
        data[f"past_{name}"] = torch.randn(SAMPLES, heads, TOKENS - 1, 16)
    return WithPast(net), data


def with_static_cache(net):
    """One token at a time: the samples are one sequence."""
    sizes = {"batch_size": 1, "max_cache_len": CACHE}
    net.generation_config = hf.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config=sizes
    )
    return net, tokens(1) | {"cache_position": torch.arange(SAMPLES)}


def build(case):
    """The module and its samples, for such as "vit", "llama", "llama-past" or "llama-static"."""
    torch.manual_seed(0)
    name, _, cache = case.partition("-")
    if name in ENCODERS:
        net, data = ENCODERS[name]()
        return Plain(enliven(net), data), data
    net = enliven(hf.AutoModelForCausalLM.from_config(DECODERS[name]()))
    if cache in ("past", "static"):
        return with_past(net) if cache == "past" else with_static_cache(net)
    data = padded_tokens() if cache == "padded" else tokens()
    return Plain(net, data, use_cache=False), data


def export(case, folder: Path):
    """Writes CASE.pt2, CASE.onnx unless it has state, the samples, and PyTorch's first output."""
    module, data = build(case)
    rows = [{name: x[n : n + 1] for name, x in data.items()} for n in range(SAMPLES)]
    if case.endswith("-static"):
        program = hf.integrations.executorch.convert_and_export_with_cache(module)
        torch.export.save(program, folder / f"{case}.pt2")
        stream = program.module()
        run = lambda row: stream(**row)  # noqa: E731
    else:
        program = torch.export.export(module.eval(), tuple(x.clone() for x in rows[0].values()))
        torch.export.save(program, folder / f"{case}.pt2")
        options = {"input_names": list(data), "external_data": False, "verbose": False}
        torch.onnx.export(program, f=folder / f"{case}.onnx", **options)
        np.savez(folder / f"{case}.onnx.npz", **data)
        run = lambda row: module(*row.values())  # noqa: E731
    names = [name for name in program.graph_signature.user_inputs if isinstance(name, str)]
    np.savez(folder / f"{case}.pt2.npz", **dict(zip(names, data.values(), strict=True)))
    with torch.no_grad():
        np.save(folder / f"{case}.npy", torch.cat([tree_leaves(run(row))[0] for row in rows]))
