"""Writes mlx.safetensors, the expected values of tests/mlx.rs, with MLX's CPU back end.

Usage: pip install mlx mlx-cpu && python make_mlx.py
"""

from pathlib import Path

import mlx.core as mx

EXPERTS, N, K, TOKENS, TOP = 3, 5, 128, 3, 2
DTYPES: dict[str, mx.Dtype] = {"f32": mx.float32, "f16": mx.float16, "bf16": mx.bfloat16}


def weights() -> mx.array:
    """Random rows, and rows that reach each branch of the quantizer."""
    rows = mx.random.normal([EXPERTS * N, K])
    rows[0] = 0.0
    rows[1] = 0.75
    rows[2] = mx.abs(rows[2]) + 3.0
    rows[3] = -mx.abs(rows[3])
    rows[4] = (mx.arange(K) % 31 - 15) * 0.5  # ties
    rows[5] = rows[5] * 1e-9
    return rows.reshape(EXPERTS, N, K)


def main() -> None:
    mx.set_default_device(mx.cpu)
    mx.random.seed(1)
    w, x = weights(), mx.random.normal([TOKENS, K])
    ids = mx.array([[2, 0], [1, 1], [0, 2]], dtype=mx.uint32)
    tokens = x.reshape(TOKENS, 1, 1, K)
    arrays: dict[str, mx.array] = {"w": w, "x": x, "ids": ids}
    arrays["gather_mm"] = mx.gather_mm(tokens, w.swapaxes(1, 2), rhs_indices=ids)
    schemes = [("f32", bits, group) for bits, group in [(2, 32), (3, 64), (4, 32), (4, 64), (5, 128), (6, 32), (8, 128)]]
    for dtype, bits, group in [*schemes, ("f16", 4, 64), ("bf16", 4, 64), ("bf16", 8, 64)]:
        codes, scales, biases = mx.quantize(w.astype(DTYPES[dtype]), group, bits)
        # MLX sums in the element type, so it gets f32 to serve as a reference.
        scales, biases = scales.astype(mx.float32), biases.astype(mx.float32)
        y = mx.gather_qmm(tokens, codes, scales, biases, rhs_indices=ids, group_size=group, bits=bits)
        parts = {"codes": codes, "scales": scales, "biases": biases, "gather_qmm": y}
        arrays |= {f"{dtype}.{bits}.{group}.{name}": array for name, array in parts.items()}
    mx.save_safetensors(str(Path(__file__).with_name("mlx.safetensors")), arrays, {"mlx": mx.__version__})


if __name__ == "__main__":
    main()
