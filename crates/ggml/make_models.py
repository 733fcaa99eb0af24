#!/usr/bin/env python3
"""Writes GGUF models with random weights: small ones for tests, or big ones for timing.

Needs the packages gguf and numpy.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type


@dataclass(frozen=True)
class Model:
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int
    experts: int = 0
    experts_used: int = 0
    # Makes it a Gemma 2, which caps its scores and has this window in every other layer.
    window: int = 0


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    type: Type


@dataclass(frozen=True)
class Block:
    """Random bytes in a block of this kind give weights whose deviation is `spread` scales."""

    spread: float
    # Each f16 field's offset, and its value in scales.
    fields: dict[int, float]


BLOCKS: dict[Type, Block] = {
    Type.Q4_0: Block(4.6, {0: 1}),
    Type.Q8_0: Block(74, {0: 1}),
    Type.Q4_K: Block(258, {0: 1, 2: 7.5}),
    Type.Q6_K: Block(1370, {208: 1}),
}

# The type of most matrices, of those that llama-quantize favours, and of the tied embedding.
MIXES: dict[str, tuple[Type, Type, Type]] = {
    "F32": (Type.F32, Type.F32, Type.F32),
    "F16": (Type.F16, Type.F16, Type.F16),
    "BF16": (Type.BF16, Type.BF16, Type.BF16),
    "Q8_0": (Type.Q8_0, Type.Q8_0, Type.Q8_0),
    "Q4_0": (Type.Q4_0, Type.Q4_0, Type.Q6_K),
    "Q4_K_M": (Type.Q4_K, Type.Q6_K, Type.Q6_K),
}

SMALL: Model = Model(layers=2, width=256, hidden=512, heads=4, key_heads=2, vocabulary=300)
TINY: Model = Model(layers=2, width=64, hidden=64, heads=2, key_heads=1, vocabulary=64)
LLAMA_1B: Model = Model(layers=16, width=2048, hidden=8192, heads=32, key_heads=8, vocabulary=128256)
MOE_3B: Model = Model(
    layers=32, width=1536, hidden=512, heads=24, key_heads=8, vocabulary=49152, experts=40, experts_used=8
)
SETS: dict[str, list[tuple[str, Model, list[str]]]] = {
    "small": [
        ("small", SMALL, list(MIXES)),
        ("small-moe", replace(SMALL, experts=4, experts_used=2), ["F16", "Q4_K_M"]),
        ("small-window", replace(SMALL, window=8), ["F16"]),
        ("tiny", TINY, ["Q8_0"]),
        ("tiny-moe", replace(TINY, experts=4, experts_used=2), ["F16"]),
        ("tiny-window", replace(TINY, window=40), ["Q8_0"]),
    ],
    "big": [("llama-1b", LLAMA_1B, ["Q4_0", "Q8_0", "Q4_K_M", "F16"]), ("moe-3b", MOE_3B, ["Q4_K_M"])],
}
LORA_RANK: int = 8
# Low enough to change the scores of random weights.
ATTENTION_CAP: float = 2.0


def tensors(model: Model, mix: str) -> Iterator[Tensor]:
    usual, favoured, embedding = MIXES[mix]
    width, keys = model.width, model.width // model.heads * model.key_heads
    stack, suffix = ((model.experts,), "_exps") if model.experts else ((), "")
    yield Tensor("token_embd.weight", (model.vocabulary, width), embedding)
    yield Tensor("output_norm.weight", (width,), Type.F32)
    for layer in range(model.layers):
        eighth = model.layers // 8
        in_middle = eighth <= layer < 7 * model.layers // 8
        sensitive = usual if in_middle and (layer - eighth) % 3 != 2 else favoured
        parts = [
            ("attn_norm", (width,), Type.F32),
            ("attn_q", (width, width), usual),
            ("attn_k", (keys, width), usual),
            ("attn_v", (keys, width), sensitive),
            ("attn_output", (width, width), usual),
            ("ffn_norm", (width,), Type.F32),
            (f"ffn_gate{suffix}", (*stack, model.hidden, width), usual),
            (f"ffn_up{suffix}", (*stack, model.hidden, width), usual),
            (f"ffn_down{suffix}", (*stack, width, model.hidden), sensitive),
        ]
        if model.experts:
            parts.append(("ffn_gate_inp", (model.experts, width), Type.F32))
        if model.window:
            parts += [(name, (width,), Type.F32) for name in ("post_attention_norm", "post_ffw_norm")]
        yield from (Tensor(f"blk.{layer}.{name}.weight", shape, kind) for name, shape, kind in parts)


def lora_tensors(model: Model) -> Iterator[Tensor]:
    for tensor in tensors(model, "F16"):
        if tensor.name.startswith("blk.") and len(tensor.shape) == 2:
            yield Tensor(f"{tensor.name}.lora_a", (LORA_RANK, tensor.shape[1]), Type.F16)
            yield Tensor(f"{tensor.name}.lora_b", (tensor.shape[0], LORA_RANK), Type.F16)


def random_data(tensor: Tensor, random: np.random.Generator) -> np.ndarray:
    if len(tensor.shape) == 1:
        return np.ones(tensor.shape, np.float32)
    deviation = tensor.shape[-1] ** -0.5
    if tensor.type not in BLOCKS:
        return gguf.quantize(random.standard_normal(tensor.shape, np.float32) * deviation, tensor.type)
    block, (length, size) = BLOCKS[tensor.type], gguf.GGML_QUANT_SIZES[tensor.type]
    count = int(np.prod(tensor.shape)) // length
    blocks = random.integers(0, 1 << 16, (count, size // 2), np.uint16)
    # Either sign, so that no bias in the codes adds up along a row.
    signs = random.integers(0, 2, count, np.uint16) << 15
    for offset, scales in block.fields.items():
        blocks[:, offset // 2] = np.float16(scales * deviation / block.spread).view(np.uint16) | signs
    return blocks.view(np.uint8).reshape(*tensor.shape[:-1], -1)


def write(writer: gguf.GGUFWriter, contents: Iterator[Tensor]) -> None:
    random = np.random.default_rng(0)
    for tensor in contents:
        writer.add_tensor(tensor.name, random_data(tensor, random), raw_dtype=tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(path: Path, model: Model, mix: str) -> None:
    writer = gguf.GGUFWriter(path, "gemma2" if model.window else "llama")
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if mix == "F32" else f"MOSTLY_{mix}"])
    writer.add_context_length(8192)
    writer.add_block_count(model.layers)
    writer.add_embedding_length(model.width)
    writer.add_feed_forward_length(model.hidden)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(model.vocabulary)
    writer.add_tokenizer_model("none")
    if model.experts:
        writer.add_expert_count(model.experts)
        writer.add_expert_used_count(model.experts_used)
    if model.window:
        writer.add_sliding_window(model.window)
        writer.add_attn_logit_softcapping(ATTENTION_CAP)
    write(writer, tensors(model, mix))


def write_lora(path: Path, model: Model) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, LORA_RANK / 2)
    write(writer, lora_tensors(model))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, model, mixes in SETS[arguments.set]:
        for mix in mixes:
            write_model(arguments.folder / f"{name}-{mix}.gguf", model, mix)
    if arguments.set == "small":
        write_lora(arguments.folder / "lora.gguf", SMALL)


if __name__ == "__main__":
    main()
