"""Classify files with Ray Data, on a local cluster. Needs ray[data].

python examples/ray_batches.py examples/digits
"""

import os
import sys
from typing import Any

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
import ray

import fixcore


def classify(batch: dict[str, Any], predictor: fixcore.Predictor) -> dict[str, Any]:
    """A file that cannot be read gets its error, and does not fail the batch."""
    labels, errors = [], []
    for data in batch["bytes"]:
        try:
            label, error = predictor(data).label, ""
        except fixcore.FixcoreError as cause:
            label, error = "", str(cause)
        labels.append(label)
        errors.append(error)
    return {"path": batch["path"], "label": labels, "error": errors}


if __name__ == "__main__":
    ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1")
    files = ray.data.read_binary_files(sys.argv[1:], include_paths=True, file_extensions=["png", "jpg", "jpeg"])
    # A predictor is pickled with its weights, so the workers need no model file.
    answers = files.map_batches(classify, batch_size=256, fn_kwargs={"predictor": fixcore.Predictor()})
    for row in sorted(answers.take_all(), key=lambda row: row["path"]):
        print(f"{row['path']}: {row['label'] or row['error']}")
