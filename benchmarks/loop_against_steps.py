"""model.onnx against a bare Python loop over step.onnx: one image, one thread, every fixation.

Run it from the checkout: python -m benchmarks.loop_against_steps
"""

import numpy as np

from examples.step_loop import StepLoop
from fixcore import load_image
from fixcore.backends.onnx import exported
from fixcore.modelfile import DEFAULT_MODEL, resolve
from fixcore.sessions import open_session
from fixcore.timing import machine, time_in_turns


def main() -> None:
    graph = exported(resolve(DEFAULT_MODEL))
    episode, loop = open_session(graph), StepLoop(open_session(graph.with_name("step.onnx")))
    image = load_image("examples/digits/7.png")
    inputs, grey = {"image": image[None], "early_stop": np.array(False)}, image[..., 0]
    calls = {
        "model.onnx": lambda: loop.classes[episode.run(None, inputs)[0].argmax()],
        "loop over step.onnx": lambda: loop(grey, early_stop=False),
    }
    if len({call() for call in calls.values()}) != 1:
        raise SystemExit("the two graphs disagree")
    print(machine())
    for name, timing in time_in_turns(calls, seconds=5).items():
        print(f"{name:20}  p50 {timing.p50 * 1e6:5.0f} µs  p99 {timing.p99 * 1e6:5.0f} µs")


if __name__ == "__main__":
    main()
