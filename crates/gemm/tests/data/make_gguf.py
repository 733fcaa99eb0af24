"""Writes gguf.txt, the expected values of tests/gguf.rs, with ggml's own Python package.

Each line has a type's name, id and sizes, and a digest of its weights for 4,096 random blocks.
Usage: python make_gguf.py, with the gguf-py of a llama.cpp that has ggml 1.0 installed
"""

from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from numpy.typing import NDArray

TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ2_0 MXFP4 Q2_0".split()
TYPES += "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S TQ1_0 Q1_0 NVFP4 F8_E4M3".split()
BLOCKS = 4096


def mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The same hash as the test's."""
    values = (values + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (values ^ values >> np.uint64(29)) * np.uint64(0xD6E8FEB86659FD93)


def digest(weights: NDArray[np.float32]) -> int:
    """Counts both zeros as one value, and all that is not finite as another."""
    bits = np.where(np.isfinite(weights), (weights + np.float32(0)).view(np.uint32), np.uint32(0xFFFFFFFF))
    places = np.arange(bits.size, dtype=np.uint64) << np.uint64(32)
    return int(mix(places | bits.astype(np.uint64)).sum())


def line(name: str) -> str:
    kind = GGMLQuantizationType[name]
    length, size = GGML_QUANT_SIZES[kind]
    blocks = (mix(np.arange(BLOCKS * size, dtype=np.uint64)) >> np.uint64(56)).astype(np.uint8)
    with np.errstate(all="ignore"):
        return f"{name} {kind.value} {length} {size} {digest(dequantize(blocks, kind))}\n"


if __name__ == "__main__":
    Path(__file__).with_name("gguf.txt").write_text("".join(map(line, TYPES)))
