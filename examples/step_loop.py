"""Drive step.onnx from a bare NumPy loop, as a host that crops for itself would. It needs no fixcore.

fixcore export mnist-cued-50 --out runs/onnx
python examples/step_loop.py runs/onnx/step.onnx examples/digits/7.png
"""

import json
import math
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


class StepLoop:
    """For grey models with one scale, such as the default one."""

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        metadata = session.get_modelmeta().custom_metadata_map
        architecture = json.loads(metadata["architecture"])
        self.session, self.classes = session, json.loads(metadata["classes"])
        self.size, self.steps = architecture["size"], [np.array(t, np.int64) for t in range(architecture["fixations"])]
        self.start = np.array([architecture["start"]], np.float32)
        self.empty_state = {i.name: np.zeros([1, *i.shape[1:]], np.float32) for i in session.get_inputs()[4:]}
        self.outputs = [output.name for output in session.get_outputs()]

    def __call__(self, image: NDArray[np.uint8], early_stop: bool = True) -> str:
        image_size = np.array(image.shape[::-1], np.float32)
        inputs: dict[str, Any] = {"image_size": image_size, "center": image_size * self.start, **self.empty_state}
        for step in self.steps:
            inputs["glimpse"], inputs["step"] = self.crop(image, *inputs["center"][0].tolist()), step
            logits, inputs["center"], stop, *state = self.session.run(self.outputs, inputs)
            inputs.update(zip(self.empty_state, state, strict=True))
            if early_stop and stop[0]:
                break
        return self.classes[logits.argmax()]

    def crop(self, image: NDArray[np.uint8], x: float, y: float) -> NDArray[np.float32]:
        size = self.size
        left, top = math.floor(x - size / 2 + 0.5), math.floor(y - size / 2 + 0.5)
        seen = image[max(top, 0) : max(top + size, 0), max(left, 0) : max(left + size, 0)]
        glimpse = np.zeros((1, 1, 1, size, size), np.float32)  # Pixels outside the image are 0.
        row, column = max(-top, 0), max(-left, 0)
        glimpse[0, 0, 0, row : row + seen.shape[0], column : column + seen.shape[1]] = seen
        glimpse /= 255
        return glimpse


if __name__ == "__main__":
    graph, *paths = sys.argv[1:]
    classify = StepLoop(onnxruntime.InferenceSession(graph))
    for path in paths:
        print(f"{path}: {classify(np.asarray(Image.open(path).convert('L')))}")
