"""python -m benchmarks.compare OTHER: times this checkout and another, both built, in turns."""

import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.pages import markdown

HERE = Path(__file__).parent.parent
ROUNDS = 40

# Runs in each checkout, so it uses only what every release has. For each line read, it times a turn of every call.
WORKER = """
import json, sys, time, warnings
import numpy as np
from fixcore import Predictor

warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
digits, scene = rng.integers(0, 256, (192, 50, 50), np.uint8), rng.integers(0, 4, (1500, 1500), np.uint8)
default, megapixel, stream = Predictor(), Predictor("mnist-megapixel"), Predictor("catch").stream()
calls = {
    "One image, 6 fixations": (lambda: default(digits[0], early_stop=False), 1),
    "One image, 1 fixation": (lambda: default(digits[0], max_fixations=1), 1),
    "An image in a batch, 6 fixations": (lambda: default.batch(digits, early_stop=False), len(digits)),
    "`mnist-megapixel`, 8 fixations": (lambda: megapixel(scene, early_stop=False), 1),
    "A frame of a stream, `catch`": (lambda: stream.step(digits[0, :24, :24]), 1),
}

def median(call, seconds):
    times = []
    call()
    while sum(times) < seconds:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return np.median(times)

for line in sys.stdin:
    print(json.dumps({name: median(call, float(line)) / count for name, (call, count) in calls.items()}), flush=True)
"""


@click.command(context_settings={"show_default": True})
@click.argument("other", type=click.Path(exists=True, file_okay=False, resolve_path=True))
@click.option("--seconds", default=0.5, help="How long to time each call in each checkout.")
def main(other: str, seconds: float) -> None:
    """Time the native engine of this checkout against that of the OTHER."""
    turns: list[list[dict[str, float]]] = [[], []]
    with ExitStack() as stack:
        workers = [stack.enter_context(_worker(checkout)) for checkout in (other, str(HERE))]
        for _ in range(ROUNDS):
            for worker, times in zip(workers, turns, strict=True):
                assert worker.stdin and worker.stdout
                print(seconds / ROUNDS, file=worker.stdin, flush=True)
                times.append(json.loads(worker.stdout.readline()))
    rows = []
    for name in turns[0][0]:
        theirs, ours = (1e6 * statistics.median(turn[name] for turn in times) for times in turns)
        rows.append([name, f"{theirs:,.1f}", f"{ours:,.1f}", f"{ours / theirs:.2f}"])
    click.echo(markdown(["Call", "The other's µs", "This one's µs", "Ratio"], rows))


def _worker(checkout: str) -> subprocess.Popen[str]:
    environment = os.environ | {"PYTHONPATH": checkout}
    command, pipe = [sys.executable, "-c", WORKER], subprocess.PIPE
    return subprocess.Popen(command, cwd=checkout, env=environment, stdin=pipe, stdout=pipe, text=True)


if __name__ == "__main__":
    main()
