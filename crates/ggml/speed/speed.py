#!/usr/bin/env python3
"""Times llama.cpp with and without the library, and prints a Markdown table.

Shared machines drift, so the programs stay alive and take turns at short bursts, in random order.
Each ratio is the median of the rounds' ratios. Stock gets the faster of its two kinds of attention.
"""

import argparse
import os
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

COLUMNS: list[str] = ["Prompt, tokens/s", "Decoding, tokens/s", "Private memory, MB", "First token, s"]
# Long enough for the threads of the program before to stop spinning.
REST_SECONDS: float = 0.03
# The first may wait for the disk.
LOADS: int = 3


class Program:
    """A running `turns`."""

    def __init__(self, command: list[str], library: Path | None) -> None:
        environment = os.environ | {"LD_PRELOAD": str(library.resolve()) if library else ""}
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.first_token_seconds: float = 1 / self.read()

    def read(self) -> float:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit(f"failed: {self.process.args!r}")
        return float(line)

    def speed(self, burst: str) -> float:
        time.sleep(REST_SECONDS)
        print(burst, file=self.process.stdin, flush=True)
        return self.read()

    def private_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) * 1024 / 1e6


def first_token_seconds(command: list[str], library: Path | None) -> float:
    program = Program(command, library)
    program.process.communicate()
    return program.first_token_seconds


def cell(stock: float, ours: float, ratio: float, digits: int) -> str:
    return f"{stock:.{digits}f} → {ours:.{digits}f} ({ratio:.2f}×)"


def race(ours: Program, stocks: list[Program], burst: str, rounds: int) -> str:
    speeds: dict[Program, list[float]] = {program: [] for program in [ours, *stocks]}
    for _ in range(rounds):
        for program in random.sample(list(speeds), len(speeds)):
            speeds[program].append(program.speed(burst))
    stock = max((speeds[program] for program in stocks), key=median)
    ratio = median(after / before for before, after in zip(stock, speeds[ours]))
    return cell(median(stock), median(speeds[ours]), ratio, 0 if burst == "prompt" else 1)


def row(turns: Path, model: Path, arguments: argparse.Namespace) -> str:
    settings = [arguments.threads, arguments.prompt, arguments.sequences, arguments.cache]
    command = [str(part) for part in [turns, model, *settings]]
    loads = [[first_token_seconds([*command, "on"], side) for side in (None, arguments.library)] for _ in range(LOADS)]
    stock_load, our_load = (median(side) for side in zip(*loads))
    stocks = [Program([*command, fused], None) for fused in (["on", "off"] if arguments.cache == "f16" else ["on"])]
    stock, ours = stocks[0], Program([*command, "on"], arguments.library)
    cells = [race(ours, stocks, "prompt", arguments.prompts), race(ours, stocks, "decode", arguments.rounds)]
    for before, after, digits in [
        (stock.private_megabytes(), ours.private_megabytes(), 0),
        (stock_load, our_load, 2),
    ]:
        cells.append(cell(before, after, after / before, digits))
    for program in [ours, *stocks]:
        program.process.communicate()
    return f"| {model.stem} | {' | '.join(cells)} |"


def build(source: Path, libraries: Path, turns: Path) -> None:
    includes = [f"-I{source}/include", f"-I{source}/ggml/include"]
    links = [f"-L{libraries}", f"-Wl,--disable-new-dtags,-rpath,{libraries.resolve()}", "-lllama", "-lggml-base"]
    program = str(Path(__file__).with_name("turns.c"))
    subprocess.run(["cc", "-w", *includes, program, *links, "-o", str(turns)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="llama.cpp's, for its headers")
    parser.add_argument("libraries", type=Path, help="the folder that has libllama.so")
    parser.add_argument("library", type=Path, help="libggml-spinpark.so")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt", type=int, default=128, help="its tokens; decoding follows it")
    parser.add_argument("--sequences", type=int, default=1, help="so many at once, in one cache")
    parser.add_argument("--cache", choices=["f16", "q8_0", "q4_0"], default="f16")
    parser.add_argument("--prompts", type=int, default=5, help="rounds of prompts")
    parser.add_argument("--rounds", type=int, default=40, help="rounds of decoding")
    arguments = parser.parse_args()
    print(f"| Model (stock → Spinpark) | {' | '.join(COLUMNS)} |")
    print("|---" * (len(COLUMNS) + 1) + "|")
    with tempfile.TemporaryDirectory() as folder:
        turns = Path(folder) / "turns"
        build(arguments.source, arguments.libraries, turns)
        for model in arguments.models:
            print(row(turns, model, arguments), flush=True)


if __name__ == "__main__":
    main()
