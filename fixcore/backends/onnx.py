"""The exported graphs, in onnxruntime: `model.onnx` plays arrays, and `step.onnx` steps on the caller's glimpses."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore import export, modelfile
from fixcore._utils.onnx_sessions import current_gpu, open_session, runtime
from fixcore.backends.base import NO_PLACES, Backend, Episodes, Floats, Step, StepResult, gather
from fixcore.config import Config
from fixcore.errors import FixcoreError, describe
from fixcore.inputs.frames import Frame, cut_glimpse, frame_size
from fixcore.io.loading import view_image
from fixcore.io.pixels import Pixels, check_pixel_count, is_array, white_level
from fixcore.kernels import ENGINE_ERROR, _native, require_engine
from fixcore.stopping import StopRule

Arrays = dict[str, NDArray[Any]]

_TYPES = {"tensor(uint8)": np.uint8, "tensor(uint16)": np.uint16, "tensor(float)": np.float32}
_BAND = 64  # The rows of an image that are converted at a time, to see whether 8 bits hold it.
_ROUNDING = 1e-3  # In levels of 8 bits: more than float32's error, and less than a level of 16 bits.


class Graph:
    """One file of an export, open in this process."""

    def __init__(self, path: Path, data: bytes, gpu: int | None, threads: int) -> None:
        self.path = path
        with modelfile.loading(path):
            self.session = open_session(data, gpu, threads)
            self.metadata = modelfile.Metadata.decode(self.session.get_modelmeta().custom_metadata_map)
        self.inputs = {value.name: value for value in self.session.get_inputs()}
        self.optional = {value.name for value in self.session.get_overridable_initializers()}
        self.outputs = [value.name for value in self.session.get_outputs()]

    @property
    def image_type(self) -> Any:
        return _TYPES[self.inputs["image"].type]

    def run(self, feeds: dict[str, Any], bind: bool = False) -> Arrays:
        try:
            outputs = self._run_bound(feeds) if bind else self.session.run(self.outputs, feeds)
        except Exception as error:  # onnxruntime's exceptions share no narrower base.
            raise FixcoreError(f"onnxruntime cannot run {self.path}: {describe(error)}") from error
        return dict(zip(self.outputs, outputs, strict=True))

    def _run_bound(self, feeds: dict[str, Any]) -> list[NDArray[Any]]:
        """With I/O binding, by which an image on the GPU is read where it is."""
        binding = self.session.io_binding()
        for name, x in feeds.items():
            if isinstance(x, np.ndarray):  # bind_cpu_input refuses an input that has a default.
                binding.bind_ortvalue_input(name, runtime().OrtValue.ortvalue_from_numpy(x))
            else:
                binding.bind_input(name, x.device.type, x.device.index or 0, self.image_type, x.shape, x.data_ptr())
        for name in self.outputs:
            binding.bind_output(name)
        self.session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()


class OnnxBackend(Backend):
    name = "onnx"

    def __init__(self, path: Path, device: str = "cpu", threads: int = 1) -> None:
        self._path, self._device, self._threads = path.absolute(), device, threads
        self._bind, self._gpu = device == "cuda", current_gpu()  # Other threads may have another current GPU.
        self._graphs: dict[str, bytes] = {}  # By file name.
        self._sessions: dict[tuple[str, int], Graph] = {}  # And by process, since a fork leaves their threads behind.
        graph = self._open(path.name)
        if {*graph.outputs, "familiar", "detections"} - {"findings"} != set(Episodes._fields):
            with modelfile.loading(path):
                raise FixcoreError("it is not the graph of whole episodes: use the model.onnx of the same export")
        super().__init__(graph.metadata)
        self._stepping_files = ["step.onnx", "overview.onnx"] if self.metadata.config.has_overview else ["step.onnx"]
        for name in self._stepping_files:  # The folder may be gone when they are needed, or on another machine.
            with suppress(FixcoreError):
                self._read(name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}}

    def _run(self, pixels: Any, starts: Floats, rule: StopRule) -> Episodes:
        """By `model.onnx`, unless that would round the pixels, or a tool such as onnxslim has frozen an input."""
        config, graph = self.metadata.config, self._open(self._path.name)
        feeds = _options(config, starts, rule)
        frozen = feeds.keys() - graph.optional - graph.inputs.keys()
        if frozen or (graph.image_type == np.uint8 and _is_deep(pixels)):
            if not (reason := self.cannot_step()):
                each = [self.run_in_steps(frame, starts[[i]], rule) for i, frame in enumerate(pixels)]
                return gather(each, rule, config)
            if frozen:
                raise FixcoreError(f"a tool has made a constant of {min(frozen)!r} in {self._path}, and {reason}")
            if export.needs_depth(config):
                raise FixcoreError(f"{self._path} takes 8 bits, which are too few for this image, and {reason}")
        outputs = graph.run(feeds | {"image": self._converted(pixels, graph.image_type)}, self._bind)
        outputs.setdefault("familiar", np.ones(len(pixels), bool))
        if ENGINE_ERROR and config.camera_tests and not outputs["familiar"].all():  # The graph names no cause.
            self.validator.warn(" Check the camera, and that its colours are in RGB order.")
        outputs.pop("findings", None)  # A prediction makes its own, in the pixels of the caller's image.
        return Episodes(**outputs)

    def _begin(self, frame: Frame, pooled: Any, rule: StopRule) -> tuple[Floats, Step, Floats]:
        config, graph = self.metadata.config, self._open("step.onnx")
        if pooled is None:
            start, state = np.array([frame_size(frame)], np.float32) * np.array(config.start, np.float32), {}
        else:
            state = self._run_overview(frame, _on_host(pooled))
            start = state.pop("center")
        steps, familiar = 0, bool(state.pop("familiar", True))
        places = next(iter(state.values()))[0] if state else NO_PLACES
        for name, value in graph.inputs.items():
            if name.startswith("state_") and name not in state:
                state[name] = np.zeros([1, *value.shape[1:]], np.float32)

        def step(frame: Frame, center: Floats) -> StepResult:
            nonlocal state, steps, familiar
            seen = _on_host(cut_glimpse(frame, center, config))[None]
            image_size = np.array(frame_size(frame), np.float32)
            if seen.shape[2] != config.channels:
                seen = np.einsum("nsiyx,io->nsoyx", seen, config.colour_matrix(seen.shape[2]))
            feeds = dict(state, glimpse=seen, center=center[None], step=np.array(steps), image_size=image_size)
            got = self._open("step.onnx").run({name: feeds[name] for name in graph.inputs})  # Tools drop unused ones.
            state = {name: got[f"next_{name}"] for name in state}
            if steps == 0:
                familiar = bool(got.get("familiar", familiar))
            belief, confidence = _belief(config, got["logits"][0])
            # A rule that asks the stop head is the model's own, which is the one behind `stop`.
            reason = _native.stop_reason(rule, steps, float(confidence), float(got["stop"][0]))
            steps += 1
            return belief, got["next_center"][0], reason, familiar, got.get("detection", [None])[0]

        return start[0], step, places

    def cannot_step(self) -> str:
        try:
            require_engine("a heatmap, a stream of fixations or a very large image")
            for name in self._stepping_files:
                if self._open(name).metadata != self.metadata:
                    return f"{self._path.with_name(name)} is from another export than {self._path.name}"
        except FixcoreError as error:
            return str(error)
        return ""

    def _run_overview(self, frame: Frame, pooled: Pixels) -> Arrays:
        """The outputs of `overview.onnx`, for one frame and its (h, w, C) thumbnail."""
        graph, (width, height) = self._open("overview.onnx"), frame_size(frame)
        if "pooled" not in graph.optional:  # A graph of format 1, or one whose defaults a tool has frozen.
            pixels = frame if is_array(frame) else view_image(frame)
            if graph.image_type == np.uint8 and export.needs_depth(self.metadata.config) and _is_deep(pixels[None]):
                raise FixcoreError(f"{graph.path} takes 8 bits, which are too few for this image: export it again")
            return graph.run({"image": self._converted(pixels[None], graph.image_type)}, self._bind)
        pooled = np.divide(pooled, white_level(pooled), dtype=np.float32)
        planes = np.tensordot(self.metadata.config.colour_matrix(pooled.shape[2]), pooled, axes=(0, 2))
        return graph.run({"image": np.empty((0, height, width, 1), graph.image_type), "pooled": planes[None]})

    def _converted(self, pixels: Any, dtype: Any) -> Any:
        """(N, H, W, C) pixels, contiguous and of the graph's type."""
        if not isinstance(pixels, np.ndarray):
            return _converted_on_device(pixels, dtype, self._gpu)
        if pixels.dtype != dtype or not pixels.flags.c_contiguous:
            check_pixel_count(pixels.shape[2], pixels.shape[1], "the onnx backend would copy it")
        if pixels.dtype != dtype:
            white = white_level(np.empty(0, dtype))
            pixels = np.multiply(pixels, white / white_level(pixels), dtype=np.float32)
            if dtype != np.float32:
                np.rint(np.nan_to_num(pixels, copy=False).clip(0, white, out=pixels), out=pixels)
        return np.ascontiguousarray(pixels, dtype)

    def _read(self, name: str) -> bytes:
        if name not in self._graphs:
            with modelfile.loading(path := self._path.with_name(name)):
                if path.stat().st_size >= 2**31:
                    raise FixcoreError("it is over 2 GB, which no export is")
                self._graphs[name] = path.read_bytes()
        return self._graphs[name]

    def _open(self, name: str) -> Graph:
        if (key := (name, os.getpid())) not in self._sessions:
            gpu = self._gpu if self._device == "cuda" else None
            self._sessions[key] = Graph(self._path.with_name(name), self._read(name), gpu, self._threads)
        return self._sessions[key]


def _options(config: Config, starts: Floats, rule: StopRule) -> dict[str, Any]:
    """The optional inputs of `model.onnx` that differ from their defaults. A tool may have removed the others."""
    feeds: dict[str, Any] = {} if np.isnan(starts).all() else {"start": starts}
    if rule.budget != config.fixations:
        feeds["max_fixations"] = np.array(rule.budget, np.int64)
    if rule != StopRule.of(config, rule.budget):
        if rule.threshold(0) is not None:
            feeds["threshold"] = np.array(rule.threshold(0), np.float32)
        else:
            feeds["early_stop"] = np.array(False)
    return feeds


def _belief(config: Config, logits: Floats) -> tuple[Floats, float]:
    """The probabilities, and the confidence that a stop rule compares with its threshold."""
    if config.multilabel:
        belief = np.exp(-np.logaddexp(0, -logits))
        return belief, np.maximum(belief, 1 - belief).min()
    odds = np.exp(logits - logits.max())
    return odds / odds.sum(), 1 / odds.sum()


def _on_host(values: Any) -> Pixels:
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()


def _is_deep(pixels: Any) -> bool:
    """Whether any of the (N, H, W, C) pixels of an array or a tensor lies between the levels of 8 bits."""
    kind = str(pixels.dtype).removeprefix("torch.")
    if kind in ("uint8", "bool"):
        return False
    white = 65535 if kind.endswith(("uint16", "u2")) else 1
    for image in pixels:
        for top in range(0, len(image), _BAND):
            band = image[top : top + _BAND]
            levels = (band.astype(np.float32) if isinstance(band, np.ndarray) else band.float()) * (255 / white)
            if (abs(levels - levels.round()) > _ROUNDING).any():
                return True
    return False


def _converted_on_device(pixels: Any, dtype: Any, gpu: int) -> Any:
    """A contiguous tensor on the session's GPU, complete by the time that onnxruntime's own stream reads it."""
    import torch

    from fixcore.kernels import reference

    if pixels.dtype != (wanted := getattr(torch, np.dtype(dtype).name)):
        white = reference.white_level(wanted)
        pixels = pixels.float() * (white / reference.white_level(pixels.dtype))
        pixels = pixels if wanted.is_floating_point else pixels.nan_to_num().clamp(0, white).round().to(wanted)
    if not pixels.is_cuda:
        return pixels.contiguous()
    pixels = pixels.cuda(gpu).contiguous()
    torch.cuda.current_stream(pixels.device).synchronize()
    return pixels


def open_model(path: Path, device: str, threads: int) -> OnnxBackend:
    if modelfile.is_onnx(path):
        return OnnxBackend(path, device, threads)
    with tempfile.TemporaryDirectory() as folder:
        return OnnxBackend(export.to_onnx(path, folder)[0], device, threads)
