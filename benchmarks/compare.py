"""python -m benchmarks.compare OTHER: times this checkout and another, both built, in turns."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from benchmarks.pages import markdown

HERE = Path(__file__).parent.parent
ROUNDS = 40

# Runs in each checkout, so it uses only what every release has. It lists its calls, and times each that is named.
WORKER = """
import json, sys, time, warnings
from functools import partial
from pathlib import Path
import numpy as np
from PIL import Image
from fixcore import Predictor

warnings.simplefilter("ignore")
rng, examples = np.random.default_rng(0), Path(sys.argv[1])
digits = rng.integers(0, 256, (192, 50, 50), np.uint8)
default, catch = Predictor(), Predictor("catch").stream()
calls = {
    "The default model, 1 fixation": (lambda: default(digits[0], max_fixations=1), 1),
    "The default model, an image in a batch": (lambda: default.batch(digits, early_stop=False), len(digits)),
    "`catch`, a frame of a stream": (lambda: catch.step(digits[0, :24, :24]), 1),
}

def stream_through(stream, frame, count):
    stream.reset()
    for _ in range(count):
        stream.step(frame)

for name in ("28", "plain-50", "cued-50", "translated-60", "cluttered-60", "cluttered-100", "megapixel"):
    predictor = Predictor(f"mnist-{name}")
    scene = rng.integers(0, 64, (predictor.config.seen_heights[0], predictor.config.seen_widths[0]), np.uint8)
    calls[f"`mnist-{name}`"] = partial(predictor, scene, early_stop=False), 1
for name, file in {"coffee-leaves": "leaves/rust.jpg", "crossing-signs": "streets/crosswalk.jpg"}.items():
    predictor, photo = Predictor(name), np.array(Image.open(examples / file))
    calls[f"`{name}`"] = partial(predictor, photo, early_stop=False), 1
    calls[f"`{name}`, stopping early"] = partial(predictor, photo), 1
    calls[f"`{name}`, from its JPEG"] = partial(predictor, examples / file), 1
    for count in (1, 3, 6):
        frames = partial(stream_through, predictor.stream(), photo, count)
        calls[f"`{name}`, a frame of a stream of {count}"] = frames, count
for name in ("mnist-cued-50", "catch", "crossing-signs"):
    calls[f"Opening `{name}`"] = partial(Predictor, name), 1
print(json.dumps(list(calls)), flush=True)

def median(call, seconds):
    times = []
    call()
    while sum(times) < seconds:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return np.median(times)

for line in sys.stdin:
    name, seconds = json.loads(line)
    call, count = calls[name]
    print(median(call, seconds) / count, flush=True)
"""


@click.command(context_settings={"show_default": True})
@click.argument("other", type=click.Path(exists=True, file_okay=False, resolve_path=True))
@click.option("--seconds", default=0.5, help="How long to time each call in each checkout.")
def main(other: str, seconds: float) -> None:
    """Time each bundled model, streams, and opening a model, in this checkout and in the OTHER."""
    rows = []
    with _worker(other) as theirs, _worker(str(HERE)) as ours:
        names, _ = _answer(theirs), _answer(ours)
        for name in names:
            turn = json.dumps([name, seconds / ROUNDS])
            times = [(_answer(theirs, turn), _answer(ours, turn)) for _ in range(ROUNDS)]
            medians = (f"{1e6 * statistics.median(each):,.1f}" for each in zip(*times, strict=True))
            # Neighbouring turns meet the same load on the machine, so their ratio varies less than their times.
            rows.append([name, *medians, f"{statistics.median(new / old for old, new in times):.2f}"])
    click.echo(markdown(["Call", "The other's µs", "This one's µs", "Ratio"], rows))


def _answer(worker: subprocess.Popen[str], request: str = "") -> Any:
    assert worker.stdin and worker.stdout
    if request:
        print(request, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def _worker(checkout: str) -> subprocess.Popen[str]:
    environment = os.environ | {"PYTHONPATH": checkout}
    command, pipe = [sys.executable, "-c", WORKER, str(HERE / "examples")], subprocess.PIPE
    return subprocess.Popen(command, cwd=checkout, env=environment, stdin=pipe, stdout=pipe, text=True)


if __name__ == "__main__":
    main()
