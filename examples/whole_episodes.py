"""Run model.onnx in bare onnxruntime. It needs no fixcore.

fixcore export mnist-cued-50 --out runs/onnx
python examples/whole_episodes.py runs/onnx/model.onnx examples/digits/7.png
"""

import json
import os
import sys

import numpy as np
from PIL import Image

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

if __name__ == "__main__":
    graph, *paths = sys.argv[1:]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Each optional input would draw a warning.
    session = onnxruntime.InferenceSession(graph, options)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for path in paths:
        image = np.asarray(Image.open(path).convert("RGB"))[None]
        probs, steps = session.run(["probs", "steps"], {"image": image})
        print(f"{path}, after {steps[0]} fixations: {classes[probs[0].argmax()]}")
