"""Road signs: training on a folder of photos, against the first stages of a ResNet-18 that read all of each."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from benchmarks import dense
from benchmarks.tasks.study import Study, graph, on_folder
from fixcore import Predictor
from fixcore._utils.schema import parse
from fixcore.config import Config
from fixcore.io.pixels import Pixels
from fixcore.metrics import balance
from fixcore.nn import Model
from fixcore.training.autoconfig import IMAGENET
from fixcore.training.data.image_folder import ImageDataset, open_dataset
from fixcore.training.data.sample import Sample
from fixcore.training.pretrained import start_from_resnet

RESNET = "timm/resnet18.a1_in1k"
SEEDS = (0, 1, 2)
RUNS: dict[str, dict[str, Any]] = {f"boxes-{seed}": {"seed": seed, "boxes": True} for seed in SEEDS} | {
    "pretrained": {"boxes": True, "pretrained": RESNET},
    "labels-only": {},
}


class DenseResNet(nn.Module):
    """Three frozen stages, then a linear layer on each cell, pooled by log-sum-exp."""

    def __init__(self) -> None:
        super().__init__()
        model = Model(parse(Config, {"classes": ["a", "b"], "encoder": "resnet", "channels": 3} | IMAGENET))
        start_from_resnet(model, RESNET)
        self.encoder, self.linear = model.encoder, nn.Linear(256, 2)

    def cells(self, image: Tensor) -> Tensor:
        """(N, 3, H, W) uint8 to (N, cells, 256)."""
        return self.encoder.get_submodule("resnet")((image / 255 - self.encoder.mean) / self.encoder.std).flatten(2).mT

    def read(self, cells: Tensor) -> Tensor:
        return self.linear(cells).logsumexp(dim=1)

    def forward(self, image: Tensor) -> Tensor:
        return self.read(self.cells(image))


def run(study: Study, name: str) -> Path:
    folder = study.data / "road-signs"
    boxes = {"boxes": folder / "boxes.csv"} if "boxes" in RUNS[name] else {}
    return study.trained(f"road-signs-{name}", folder, **RUNS[name] | boxes)


def dense_graphs(study: Study, album: ImageDataset, size: tuple[int, int]) -> list[Path]:
    """For each seed, a linear layer trained on the pictures that we learn from, at its best on those held out."""
    paths = [study.out / f"road-signs-dense-{size[0]}x{size[1]}-{seed}.onnx" for seed in SEEDS]
    if all(path.exists() for path in paths):
        return paths
    model, learn, held_out = DenseResNet().eval(), album.train, album.held_out

    def features(pictures: list[Sample]) -> tuple[Tensor, Tensor, Tensor]:
        labels = np.array([album.classes.index(picture.labels[0]) for picture in pictures])
        cells = [model.cells(torch.from_numpy(_resized(one, size)).permute(2, 0, 1)[None]) for one in pictures]
        return torch.cat(cells), torch.from_numpy(labels), torch.from_numpy(balance(labels))

    (cells, labels, weights), (held_cells, held_labels, held_weights) = features(learn), features(held_out)
    for seed, path in zip(SEEDS, paths, strict=True):
        torch.manual_seed(seed)
        model.linear.reset_parameters()
        optimizer, candidates = torch.optim.AdamW(model.linear.parameters(), 1e-2), []
        for step in range(1, 1501):
            rows = torch.multinomial(weights, 32, replacement=True)
            optimizer.zero_grad()
            F.cross_entropy(model.read(cells[rows]), labels[rows]).backward()
            optimizer.step()
            if step % 75 == 0:
                true = model.read(held_cells).detach().softmax(dim=1).gather(1, held_labels[:, None])[:, 0]
                candidates.append(
                    (float(true.double() @ held_weights), {k: v.clone() for k, v in model.linear.state_dict().items()})
                )
        model.linear.load_state_dict(max(candidates, key=lambda pair: pair[0])[1])
        dense.export(model, path, channels=3)
    return paths


def road_signs(study: Study) -> dict[str, Any]:
    folder = study.data / "road-signs"
    album, files = open_dataset(folder), {name: run(study, name) for name in RUNS}
    results: dict[str, Any] = {name: on_folder(file, folder) for name, file in files.items()}
    full, labels = album.val[0].size, np.array([album.classes.index(picture.labels[0]) for picture in album.val])
    sample = album.val[:: len(album.val) // 16]
    images = [picture.pixels() for picture in sample]
    timed = {name: (Predictor(file), images) for name, file in files.items()}
    calls: dict[str, Any] = timed | {"onnx": (Predictor(files["boxes-0"], "onnx"), images)}
    small = study.equal_size(graph(dense_graphs(study, album, full)[0]), timed["boxes-0"][0], images)
    for name, size in {"dense": full, "shrunk": small}.items():
        rivals = [graph(path) for path in dense_graphs(study, album, size)]
        answers = [[rival(_resized(picture, size)).argmax() for picture in album.val] for rival in rivals]
        scores = np.average(answers == labels, axis=1, weights=balance(labels))
        results[name] = {"size": size, "balanced_accuracy": scores.round(4).tolist()}
        calls[name] = rivals[0], [_resized(picture, size) for picture in sample[:2]]
    return results | {"microseconds": study.microseconds(calls)}


def _resized(picture: Sample, size: tuple[int, int]) -> Pixels:
    return np.array(Image.fromarray(picture.pixels()).resize(size, Image.Resampling.BILINEAR))
