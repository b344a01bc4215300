"""The rivals: timm's networks, fine-tuned on whole photos, and run in onnxruntime."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from fixcore.evaluation.metrics import balance
from fixcore.io.pixels import Pixels
from fixcore.training.clock import Clock
from fixcore.training.data.image_folder import open_dataset
from fixcore.training.data.sample import Sample
from fixcore.training.precision import autocast

VALIDATIONS = 4


class Rival(NamedTuple):
    title: str
    network: str
    side: int | None  # That of its thumbnail. Without one, it reads the photo at full size.
    batch_size: int
    rate: float


RIVALS = {
    "mobilenet": Rival("MobileNetV3-Small at 224 px", "mobilenetv3_small_100.lamb_in1k", 224, 16, 1e-3),
    "dense": Rival("MobileNetV3-Small at full size", "mobilenetv3_small_100.lamb_in1k", None, 4, 5e-4),
}


class Classifier(nn.Module):
    """On a thumbnail it is timm's classifier. At full size, each cell is scored, and the best ones decide."""

    def __init__(self, rival: Rival, classes: int) -> None:
        super().__init__()
        network: Any = timm.create_model(rival.network, pretrained=True, num_classes=classes)
        self.network: Any = network
        self.cells = None if rival.side else nn.Conv2d(network.num_features, classes, 1)
        self.mean, self.std = (255 * torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))

    def forward(self, image: Tensor) -> Tensor:
        """(N, 3, H, W) from 0 to 255."""
        image = (image.float() - self.mean[:, None, None]) / self.std[:, None, None]
        if self.cells is None:
            return self.network(image)
        return self.cells(self.network.forward_features(image)).float().flatten(2).logsumexp(dim=2)


def read(path: Path, size: tuple[int, int]) -> Pixels:
    """By Pillow's fastest way: a JPEG is decoded at the smallest scale that will do."""
    with Image.open(path) as image:
        image.draft("RGB", size)
        return np.array(image.convert("RGB").resize(size, Image.Resampling.BILINEAR))


def fine_tune(rival: Rival, folder: Path, minutes: float, file: Path) -> dict[str, Any]:
    """On the photos that we learn from, for so many minutes of processor time. Its best on those that we hold out is
    exported to `file`.
    """
    data, rng = open_dataset(folder, Clock(report=lambda text: None)), np.random.default_rng(0)
    width, height = (rival.side, rival.side) if rival.side else np.median([one.size for one in data.train], axis=0)
    size = int(width), int(height)
    torch.manual_seed(0)

    def load(samples: list[Sample]) -> tuple[Tensor, Tensor]:
        pixels = np.stack([read(sample.read(), size) for sample in samples])
        return torch.from_numpy(pixels).permute(0, 3, 1, 2), data.encode(samples)

    (images, labels), (held_out, truth) = load(data.train), load(data.held_out)
    model = Classifier(rival, len(data.classes)).to(memory_format=torch.channels_last)
    optimizer, weights = torch.optim.AdamW(model.parameters(), fused=True), torch.tensor(balance(labels.numpy()))
    began, share, steps, best, kept = time.process_time(), 0.0, 0, 0.0, model.state_dict()
    while share < 1:
        optimizer.param_groups[0]["lr"] = rival.rate * min(0.01 + 20 * share, 1, 2 - 2 * share)
        rows = weights.multinomial(rival.batch_size, replacement=True)
        batch = _augment(images[rows], rng)
        with autocast("bfloat16", torch.device("cpu")):
            loss = F.cross_entropy(model.train()(batch), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        before, share, steps = share, (time.process_time() - began) / (60 * minutes), steps + 1
        if int(share * VALIDATIONS) > int(before * VALIDATIONS):
            with torch.no_grad():
                beliefs = torch.cat([model.eval()(part).softmax(dim=1) for part in held_out.split(rival.batch_size)])
            true = beliefs.gather(1, truth[:, None])[:, 0]
            if (score := float(np.average(true, weights=balance(truth.numpy())))) > best:
                best, kept = score, {key: x.clone() for key, x in model.state_dict().items()}
    model.load_state_dict(kept)
    program = torch.onnx.export(model.eval(), (images[:1].contiguous(),), opset_version=18, dynamo=True, verbose=False)
    assert program is not None
    file.parent.mkdir(parents=True, exist_ok=True)
    ir.save(program.model, file)
    return {"classes": data.classes, "size": size, "minutes": round(minutes, 2), "steps": steps}


def _augment(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Mirror, zoom, shift and brighten."""
    count = len(images)
    zoom, matrices = rng.uniform(0.85, 1.15, count), np.zeros((count, 2, 3), np.float32)
    matrices[:, 0, 0], matrices[:, 1, 1] = zoom * rng.choice([-1, 1], count), zoom
    matrices[:, :, 2] = rng.uniform(-0.1, 0.1, (count, 2))
    grid = F.affine_grid(torch.from_numpy(matrices), list(images.shape), align_corners=False)
    gain = torch.from_numpy(rng.uniform(0.8, 1.2, (count, 1, 1, 1))).float()
    moved = F.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)
    return (moved * gain).clamp(max=255).contiguous(memory_format=torch.channels_last)
