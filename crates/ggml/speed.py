#!/usr/bin/env python3
"""Runs llama-bench with and without the back end, alternating, and prints a Markdown table."""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

PROMPT_TOKENS: int = 128
GENERATED_TOKENS: int = 64
COLUMN_DIGITS: dict[str, int] = {
    "Prompt, tokens/s": 0,
    "Decoding, tokens/s": 1,
    "Peak memory, MB": 0,
    "Load and first token, s": 2,
}


@dataclass(frozen=True)
class Run:
    tests: list[dict[str, Any]]
    seconds: float
    peak_megabytes: float


def bench(command: list[str], backend: Path | None) -> Run:
    environment = {name: value for name, value in os.environ.items() if name != "GGML_BACKEND_PATH"}
    if backend:
        environment["GGML_BACKEND_PATH"] = str(backend.resolve())
    start = time.perf_counter()
    with subprocess.Popen([*command, "-o", "json"], env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    tests = json.loads(output)
    if backend and "Spinpark" not in tests[0]["backends"]:
        sys.exit(f"llama-bench did not use {backend}")
    return Run(tests, seconds, usage.ru_maxrss * 1024 / 1e6)


def measure_short(command: list[str], backend: Path | None) -> list[float]:
    """Loading includes a first token, because that packs the weights."""
    speed = bench([*command, "-p", str(PROMPT_TOKENS), "-n", str(GENERATED_TOKENS)], backend)
    load = bench([*command, "-p", "0", "-n", "1", "--no-warmup"], backend)
    prompt, decoding = (test["avg_ts"] for test in speed.tests)
    return [prompt, decoding, speed.peak_megabytes, load.seconds]


def measure_long(command: list[str], backend: Path | None, context: int) -> list[float]:
    """A prompt that fills the context, and decoding after one. Stock gets its faster attention for each."""
    attention = [] if backend else ["-fa", "on,off"]
    tests = [["-p", str(context), "-n", "0"], ["-p", "0", "-n", str(GENERATED_TOKENS), "-d", str(context)]]
    runs = [bench([*command, *attention, *test], backend) for test in tests]
    return [max(test["avg_ts"] for test in run.tests) for run in runs]


def row(model: Path, arguments: argparse.Namespace) -> str:
    command = [arguments.llama_bench, "-m", str(model), "-t", str(arguments.threads), "-r", "1"]
    measure = partial(measure_long, context=arguments.context) if arguments.context else measure_short
    rounds = [(measure(command, None), measure(command, arguments.backend)) for _ in range(arguments.rounds)]
    stock, ours = ([median(column) for column in zip(*side)] for side in zip(*rounds))
    cells = [
        f"{before:.{digits}f} → {after:.{digits}f} ({after / before:.2f}×)"
        for before, after, digits in zip(stock, ours, COLUMN_DIGITS.values())
    ]
    return f"| {model.stem} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench")
    parser.add_argument("backend", type=Path, help="libggml-spinpark.so")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--context", type=int, help="time a prompt of this many tokens, and decoding after it")
    arguments = parser.parse_args()
    columns = list(COLUMN_DIGITS)[:2] if arguments.context else list(COLUMN_DIGITS)
    print(f"| Model (stock → Spinpark) | {' | '.join(columns)} |")
    print("|---" * (len(columns) + 1) + "|")
    for model in arguments.models:
        print(row(model, arguments), flush=True)


if __name__ == "__main__":
    main()
