"""Writes the folder mlx/, a tiny sharded model, and expected.safetensors, with MLX's CPU back end.

Usage: pip install mlx mlx-cpu && python make_mlx.py
"""

import json
from pathlib import Path

import mlx.core as mx

HERE = Path(__file__).parent
K = 128
# Each layer's leading sizes, type, and bits and group size if it is quantized.
LAYERS: dict[str, tuple[list[int], mx.Dtype, tuple[int, int] | None]] = {
    "model.embed_tokens": ([19], mx.bfloat16, (4, 64)),
    "model.layers.0.mlp.up_proj": ([5], mx.float16, (4, 64)),
    "model.layers.0.mlp.down_proj": ([5], mx.bfloat16, (8, 32)),
    "model.layers.0.mlp.switch_mlp.up_proj": ([3, 3], mx.float32, (3, 128)),
    "model.layers.0.mlp.gate": ([3], mx.bfloat16, None),
    "model.layers.1.mlp.up_proj": ([5], mx.float16, (4, 64)),
    "model.layers.1.mlp.switch_mlp.up_proj": ([3, 2], mx.float16, None),
    "model.layers.1.mlp.gate": ([3], mx.float32, None),
}


def main() -> None:
    mx.set_default_device(mx.cpu)
    mx.random.seed(1)
    tensors: dict[str, mx.array] = {"model.norm.weight": mx.random.normal([K]).astype(mx.bfloat16)}
    expected: dict[str, mx.array] = {"x": mx.random.normal([1, K])}
    quantization: dict[str, object] = {"group_size": 64, "bits": 4, "mode": "affine"}
    for name, (sizes, dtype, scheme) in LAYERS.items():
        w, bias = mx.random.normal([*sizes, K]).astype(dtype), mx.random.normal(sizes).astype(dtype)
        tensors |= {f"{name}.weight": w, f"{name}.bias": bias}
        if scheme:
            bits, group = scheme
            codes, scales, biases = mx.quantize(w, group, bits)
            tensors |= {f"{name}.weight": codes, f"{name}.scales": scales, f"{name}.biases": biases}
            w = mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), group, bits)
        quantization[name] = {"group_size": group, "bits": bits} if scheme and scheme != (4, 64) else bool(scheme)
        w = w.astype(mx.float32)
        expected |= {f"{name}.y": (w * expected["x"]).sum(-1) + bias, f"{name}.last_row": w.reshape(-1, K)[-1]}

    folder = HERE / "mlx"
    folder.mkdir(exist_ok=True)
    # Dealing the tensors out in turn parts a layer's codes from its scales.
    shards = {name: f"model-0000{index % 2 + 1}-of-00002.safetensors" for index, name in enumerate(sorted(tensors))}
    for shard in set(shards.values()):
        own = {name: tensor for name, tensor in tensors.items() if shards[name] == shard}
        mx.save_safetensors(str(folder / shard), own, {"format": "mlx"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}, indent=1) + "\n")
    config = {"num_experts_per_tok": 2, "quantization": quantization, "quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    mx.save_safetensors(str(HERE / "expected.safetensors"), expected, {"mlx": mx.__version__})


if __name__ == "__main__":
    main()
