"""The dense rivals: the teacher, and a ResNet-18 that is fine-tuned on 224 px copies."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from benchmarks import dense
from fixcore.datasets import Row
from fixcore.evaluation.metrics import balance, balanced_accuracy
from fixcore.io.pixels import Pixels
from fixcore.training.data.image_folder import open_dataset
from fixcore.training.pretrained import IMAGENET
from fixcore.training.resnet_weights import read_weights
from fixcore.training.teacher import DEFAULT_TEACHER
from fixcore.training.teacher.backbone import Backbone

SIDE, BATCH_SIZE, RATE, VALIDATIONS = 224, 16, 5e-4, 5


class Teacher(nn.Module):
    """To be timed, so its head is not trained."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = Backbone(DEFAULT_TEACHER, torch.device("cpu"))
        self.head = nn.Conv2d(self.backbone.width, 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.backbone.features(image / 255)).flatten(2).logsumexp(dim=2)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut[: 2 * (inputs != outputs)])

    def forward(self, x: Tensor) -> Tensor:
        return (self.downsample(x) + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))).relu()


class ResNet18(nn.Sequential):
    """With its batch norms, which fine-tuning needs, and under timm's names."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.pool = nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        for stage, width in enumerate((64, 128, 256, 512), start=1):
            blocks = nn.Sequential(BasicBlock(max(64, width // 2), width), BasicBlock(width, width))
            self.add_module(f"layer{stage}", blocks)
        self.load_state_dict(read_weights(DEFAULT_TEACHER))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes))

    def forward(self, image: Tensor) -> Tensor:
        mean, std = (torch.tensor(IMAGENET[key]).view(3, 1, 1) for key in ("mean", "std"))
        return super().forward((image / 255 - mean) / std)


def graphs(folder: Path) -> dict[str, Path]:
    makers: dict[str, Callable[[], nn.Module]] = {"teacher": Teacher, "fine_tuned": lambda: ResNet18(2)}
    for name, make in makers.items():
        if not (folder / f"{name}.onnx").exists():
            dense.export(make().eval(), folder / f"{name}.onnx", channels=3)
    return {name: folder / f"{name}.onnx" for name in makers}


def shrunk(example: Row, factor: int | None) -> Pixels:
    """By a factor, or else to 224 px, by Pillow's fastest way: a JPEG is decoded at the smallest scale that will do."""
    with Image.open(example.path) as image:
        size = (math.ceil(image.width / factor), math.ceil(image.height / factor)) if factor else (SIDE, SIDE)
        image.draft("RGB", size)
        return np.array(image.convert("RGB").resize(size, Image.Resampling.BILINEAR))


def fine_tune(folder: Path, minutes: float) -> dict[str, float]:
    """On the images that we learn from, with the classes drawn alike. It keeps its best on those that we hold out."""
    data, rng = open_dataset(folder, lambda text: None), np.random.default_rng(0)
    torch.manual_seed(0)
    splits = []
    for samples in (data.train, data.held_out, data.val):
        pixels = np.stack([shrunk(Row(sample.read(), "train", sample.labels), None) for sample in samples])
        splits.append((torch.from_numpy(pixels).permute(0, 3, 1, 2), data.encode(samples)))
    (images, labels), held_out, val = splits
    model = ResNet18(len(data.classes)).to(memory_format=torch.channels_last)
    optimizer, weights = torch.optim.AdamW(model.parameters(), RATE, fused=True), torch.tensor(balance(labels.numpy()))

    @torch.no_grad()
    def beliefs(images: Tensor) -> Tensor:
        return torch.cat([model.eval()(part).softmax(dim=1) for part in images.split(BATCH_SIZE)])

    began, share, steps, best, kept = time.process_time(), 0.0, 0, 0.0, model.state_dict()
    while share < 1:
        optimizer.param_groups[0]["lr"] = RATE * min(0.01 + 20 * share, 1, 2 - 2 * share)
        rows = weights.multinomial(BATCH_SIZE, replacement=True)
        optimizer.zero_grad()
        F.cross_entropy(model.train()(_augment(images[rows], rng)), labels[rows]).backward()
        optimizer.step()
        before, share, steps = share, (time.process_time() - began) / (60 * minutes), steps + 1
        if int(share * VALIDATIONS) > int(before * VALIDATIONS):
            true = beliefs(held_out[0]).gather(1, held_out[1][:, None])[:, 0]
            if (score := float(np.average(true, weights=balance(held_out[1].numpy())))) > best:
                best, kept = score, {key: x.clone() for key, x in model.state_dict().items()}
    model.load_state_dict(kept)
    accuracy = balanced_accuracy(val[1].numpy(), beliefs(val[0]).argmax(dim=1).numpy())
    return {"balanced_accuracy": round(accuracy, 4), "minutes": round(minutes, 2), "steps": steps}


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
