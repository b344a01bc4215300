"""Test and time the GPU paths, from a plain copy of the tree. It builds the engine in place, and installs nothing.

Without a GPU every part is reported as skipped, once it has been rehearsed on the CPU. This file imports nothing that
may be missing or unbuilt. The parts take a C++ compiler, torch, Triton, timm, onnx, onnxruntime, NumPy, SciPy, Pillow,
safetensors, click, tqdm, setuptools, pybind11 and pytest, but none of fixcore's decoders.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).parent.parent
LAST_LINES = 80  # Of a part's output, which are kept.


class Part(NamedTuple):
    """A process of its own, so that it can be timed out, and so that a CUDA fault in it spoils no other."""

    arguments: list[str]  # For Python.
    seconds: float  # It also gets whatever earlier parts left over.


def parts(device: str) -> dict[str, Part]:
    """They have 460 seconds in all, and have not been timed on a GPU."""

    def tests(selection: str, seconds: float) -> Part:
        options = ["-q", "--noconftest", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider"]
        selection += " and not cpu" if device == "cuda" else ""
        return Part(["-m", "pytest", *options, "tests/backends/test_gpu.py", "-k", selection], seconds)

    def measure(name: str, seconds: float) -> Part:
        return Part(["-m", "benchmarks.gpu_measures", name, device], seconds)

    return {
        "build": Part(["setup.py", "--quiet", "build_ext", "--inplace"], 120),
        "torch_tests": tests("not onnx and not training", 70),
        "crop": measure("crop", 45),
        "cuda_graphs": measure("cuda_graphs", 35),
        "onnx_tests": tests("onnx", 30),
        "onnx": measure("onnx", 30),
        "training": measure("training", 60),
        "training_tests": tests("training", 70),
    }


def run_part(arguments: list[str], seconds: float, folder: Path) -> dict[str, Any]:
    """Its "status", and either the figures that it printed as its last line, or the end of its output."""
    environment = os.environ | dict.fromkeys(
        ("HF_HUB_OFFLINE", "PYTHONUNBUFFERED", "PYTEST_DISABLE_PLUGIN_AUTOLOAD"), "1"
    )
    report = folder / "tests.xml"
    command = [sys.executable, *arguments, *([f"--junitxml={report}"] if "pytest" in arguments else [])]
    try:
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired as error:
        return {
            "status": "failed",
            "output": [*os.fsdecode(error.stdout or b"").splitlines()[-LAST_LINES:], "out of time"],
        }
    result = {"status": "failed" if done.returncode else "passed"}
    if not done.returncode and done.stdout.endswith("}\n"):
        return result | json.loads(done.stdout.splitlines()[-1])
    return (
        result
        | _skipped_tests(report, done.returncode)
        | {"output": (done.stdout + done.stderr).splitlines()[-LAST_LINES:]}
    )


def _skipped_tests(report: Path, status: int) -> dict[str, Any]:
    """pytest succeeds when it skips every test."""
    if not report.exists():
        return {}
    cases = list(ElementTree.parse(report).iter("testcase"))
    report.unlink()
    reasons = Counter(skip.get("message", "") for case in cases for skip in case.iter("skipped"))
    result: dict[str, Any] = {"tests": len(cases) - reasons.total(), "skipped_tests": reasons}
    if not status and not result["tests"]:
        result |= {"status": "skipped", "reason": "; ".join(reasons)}
    return result


def check(todo: dict[str, Part], gpu: str, folder: Path) -> bool:
    """Run each part, and say whether none failed. One that fails is recorded, and the rest go on."""
    results: dict[str, Any] = {}
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic()
    for name, part in todo.items():
        began, deadline = time.monotonic(), deadline + part.seconds
        result = results[name] = run_part(part.arguments, deadline - began, folder)
        if not gpu and name != "build" and result["status"] == "passed":
            result |= {"status": "skipped", "reason": "there is no GPU; it ran on the CPU"}
        result["seconds"] = round(time.monotonic() - began)
        reason = f" ({result['reason']})" if "reason" in result else ""
        print(f"{name}: {result['status']}{reason}, {result['seconds']} s", flush=True)
        (folder / "results.json").write_text(json.dumps({"gpu": gpu or None, "parts": results}, indent=1), "utf-8")
    return all(result["status"] != "failed" for result in results.values())


def gpu_name() -> str:
    """Asked of another process, which then gives the GPU's memory back."""
    program = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"
    return subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True).stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("OUT") or "runs/gpu-check"
    parser.add_argument("--out", type=Path, default=default, help="the folder for results.json (%(default)s)")
    folder, gpu = parser.parse_args().out.absolute(), gpu_name()
    print(gpu or "There is no GPU.", flush=True)
    passed = check(parts("cuda" if gpu else "cpu"), gpu, folder)
    print(folder / "results.json")
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
