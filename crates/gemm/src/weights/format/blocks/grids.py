"""Writes grids.bin, in the form that lattice.rs describes, from ggml's own Python package.

Usage: pip install gguf && python grids.py
"""

from pathlib import Path

import numpy as np
from gguf import quants


def words(name: str) -> bytes:
    kind = getattr(quants, name)
    kind.init_grid()
    ranks = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
    weights = np.arange(ranks.shape[1])
    return bytes((ranks << (weights % 4 * 8 + weights // 4 * 4 + 1)).sum(axis=1).astype("<u4"))


if __name__ == "__main__":
    names = ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
    Path(__file__).with_name("grids.bin").write_bytes(b"".join(map(words, names)))
