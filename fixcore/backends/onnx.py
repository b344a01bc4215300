"""The exported graph, in onnxruntime."""

import hashlib
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore import modelfile
from fixcore._utils.files import cache_dir
from fixcore.backends import Backend, Episodes, Glance, Stepper, threshold_of
from fixcore.errors import FixcoreError
from fixcore.io.decode import Pixels, check_pixel_count, to_uint8
from fixcore.kernels import _native
from fixcore.sessions import open_session, runtime
from fixcore.stopping import StopRule


class OnnxBackend(Backend):
    name = "onnx"

    def __init__(self, path: Path, device: str = "cpu", threads: int = 1) -> None:
        self._path, self._device, self._threads = path.absolute(), device, threads
        self._bind = device == "cuda"
        self._graphs: dict[str, bytes] = {}  # By file name.
        self._sessions: dict[tuple[str, int], Any] = {}  # And by process, since a fork leaves their threads behind.
        self._checked: set[str] = set()
        session = self._open(path.name)
        with modelfile.loading(path):
            self.metadata = _metadata(session)
            if tuple(output.name for output in session.get_outputs()) != Episodes._fields[:5]:
                raise FixcoreError("it is not the graph of whole episodes: use the model.onnx of the same export")

    def __getstate__(self) -> dict[str, Any]:
        for name in self._stream_files():
            with suppress(FixcoreError):
                self._read(name)
        return vars(self) | {"_sessions": {}}

    @property
    def _session(self) -> Any:
        return self._open(self._path.name)

    def run(self, pixels: Any, starts: NDArray[np.float32], rule: StopRule) -> Episodes:
        image = _bytes(pixels) if isinstance(pixels, np.ndarray) else _bytes_on_device(pixels)
        inputs = {"image": image, "start": starts, "max_fixations": np.array(rule.budget, np.int64)}
        if not math.isnan(threshold := threshold_of(rule, self.metadata.config)):
            inputs["threshold"] = np.array(threshold, np.float32)
        outputs = self._run_bound(inputs) if self._bind else self._session.run(Episodes._fields[:5], inputs)
        return Episodes(*outputs, np.ones(len(pixels), bool))

    def stream(self) -> Stepper:
        """`step.onnx`, with the crop of the native kernel."""
        config, names, steps = self.metadata.config, self._stream_files(), 0
        for name in names:
            if name not in self._checked and _metadata(self._open(name)) != self.metadata:
                raise FixcoreError(f"{self._path.with_name(name)} is from another export than {self._path.name}")
            self._checked.add(name)
        inputs = self._open("step.onnx").get_inputs()
        state = [np.zeros([1, *value.shape[1:]], np.float32) for value in inputs[4 : len(inputs) - config.has_overview]]

        def step(pixels: Pixels, at: NDArray[np.float32]) -> Glance:
            nonlocal state, steps
            size, center = np.array(pixels.shape[1::-1], np.float32), at[None]
            if not steps:
                own = size * np.array(config.start, np.float32)
                if config.has_overview:
                    own, places = self._open("overview.onnx").run(None, {"image": _bytes(pixels[None])})
                    state.append(places)
                center = np.where(np.isnan(center), own, center)
            glimpse = _native.crop(pixels[None], center[None], config.size, config.scales)[0]
            glimpse = np.einsum("nsiyx,io->nsoyx", glimpse, config.colour_matrix(pixels.shape[2]))
            feeds = zip((value.name for value in inputs), [glimpse, center, np.array(steps), size, *state], strict=True)
            logits, following, _, *state = self._open("step.onnx").run(None, dict(feeds))
            steps += 1
            odds = np.exp(logits[0] - logits.max())
            return odds / odds.sum(), center[0], following[0]

        return step

    def _stream_files(self) -> list[str]:
        return ["step.onnx", "overview.onnx"] if self.metadata.config.has_overview else ["step.onnx"]

    def _read(self, name: str) -> bytes:
        if name not in self._graphs:
            with modelfile.loading(path := self._path.with_name(name)):
                if path.stat().st_size >= 2**31:
                    raise FixcoreError("it is over 2 GB, which no export is")
                self._graphs[name] = path.read_bytes()
        return self._graphs[name]

    def _open(self, name: str) -> Any:
        if (key := (name, os.getpid())) not in self._sessions:
            graph = self._read(name)
            with modelfile.loading(self._path.with_name(name)):
                self._sessions[key] = open_session(graph, self._device, self._threads)
        return self._sessions[key]

    def _run_bound(self, inputs: dict[str, Any]) -> list[NDArray[Any]]:
        """With I/O binding, by which a tensor on the GPU is read where it is."""
        binding = self._session.io_binding()
        for name, x in inputs.items():
            if isinstance(x, np.ndarray):  # bind_cpu_input refuses an input that has a default.
                binding.bind_ortvalue_input(name, runtime().OrtValue.ortvalue_from_numpy(x))
            else:
                binding.bind_input(name, x.device.type, x.device.index or 0, np.uint8, tuple(x.shape), x.data_ptr())
        for name in Episodes._fields[:5]:
            binding.bind_output(name)
        self._session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()


def _metadata(session: Any) -> modelfile.Metadata:
    return modelfile.Metadata.decode(session.get_modelmeta().custom_metadata_map)


def _bytes(pixels: Pixels) -> NDArray[np.uint8]:
    if not (pixels.dtype == np.uint8 and pixels.flags.c_contiguous):
        check_pixel_count(pixels.shape[2], pixels.shape[1], "the onnx backend would copy it")
    return np.ascontiguousarray(to_uint8(pixels))


def _bytes_on_device(pixels: Any) -> Any:
    """A tensor as contiguous uint8, complete by the time that onnxruntime's own stream reads it."""
    import torch

    from fixcore.kernels.reference import white_level

    if pixels.dtype != torch.uint8:
        pixels = (pixels.float() * (255 / white_level(pixels.dtype))).nan_to_num().clamp(0, 255).round().to(torch.uint8)
    pixels = pixels.contiguous()
    if pixels.is_cuda:
        torch.cuda.current_stream(pixels.device).synchronize()
    return pixels


def open_model(path: Path, device: str, threads: int) -> OnnxBackend:
    return OnnxBackend(path if modelfile.is_onnx(path) else exported(path), device, threads)


def exported(weights: Path) -> Path:
    """The `model.onnx` of these weights in the user's cache, exported on first use."""
    modelfile.load(weights)  # A bad file is reported as such, ahead of any missing extra.
    key = hashlib.sha256(weights.read_bytes())
    # The code that shapes the graph is part of the key, so an upgrade never runs a stale export.
    package = Path(__file__).parent.parent
    for source in sorted([package / "config.py", *package.glob("nn/*.py"), *package.glob("export/*.py")]):
        key.update(source.read_bytes())
    graph = cache_dir() / "onnx" / key.hexdigest()[:32] / "model.onnx"
    if not graph.exists():
        from fixcore.export import to_onnx

        to_onnx(weights, graph.parent)
    return graph
