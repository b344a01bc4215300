"""From what format 1 stored to format 2. It is applied once, as a model, an export, a recipe or a run is read.

Format 1 spelled a ResNet as `encoder = "resnet"` with `resnet_blocks`. In format 2 it is a graph like any other.
"""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from fixcore._utils.schema import brief
from fixcore.errors import UsageError
from fixcore.graph import Node

Table = dict[str, Any]


def migrate_config(config: Table) -> tuple[Table, dict[str, str]]:
    """The config's table, and the new name of each layer that has one."""
    config = dict(config)
    # A recipe for a pretrained encoder could give the blocks alone, and leave the rest to training's plan.
    is_resnet = config.get("encoder") == "resnet" or (config.get("per_scale") and "resnet_blocks" in config)
    blocks = config.pop("resnet_blocks", [2, 2, 2])
    if not is_resnet:
        return config, {}
    if not (isinstance(blocks, list | tuple) and 1 <= len(blocks) <= 4 and all(n in range(1, 65) for n in blocks)):
        raise UsageError(f"resnet_blocks must be one to four numbers from 1 to 64, not {brief(blocks)}")
    names, nodes = zip(*_resnet([int(count) for count in blocks]), strict=True)
    config |= {"encoder": "conv", "convs": [asdict(node) for node in nodes], "per_scale": True}
    return config, {f"encoder.resnet.{name}": f"encoder.convs.{i}" for i, name in enumerate(names) if name}


def migrate_recipe(recipe: Table) -> tuple[Table, dict[str, str]]:
    """The same for a recipe's tables."""
    if not isinstance(recipe.get("model"), dict):
        return recipe, {}
    model, renamed = migrate_config(recipe["model"])
    return recipe | {"model": model} | ({"frozen_encoder": True} if renamed else {}), renamed


def migrate_name(tensor: str, renamed: dict[str, str]) -> str:
    layer, _, part = tensor.rpartition(".")
    return f"{renamed[layer]}.{part}" if layer in renamed else tensor


def _resnet(blocks: list[int]) -> Iterator[tuple[str, Node]]:
    """Each node, with the name that its layer had. The first block of each later stage halves the map."""
    yield "stem", Node(64, 7, 2, 3)
    yield "", Node(0, 3, 2, 1, "max_pool")
    number = 0
    for stage, count in enumerate(blocks):
        channels = 64 << stage
        for position in range(count):
            block, halves = f"blocks.{number}", stage > 0 and position == 0
            yield f"{block}.first", Node(channels, 3, 2 if halves else 1, 1)
            if halves:
                yield f"{block}.second", Node(channels, 3, 1, 1, activation="none")
                yield f"{block}.shortcut", Node(channels, 1, 2, input=3, residual=1)
            else:
                yield f"{block}.second", Node(channels, 3, 1, 1, residual=2)
            number += 1
    yield "", Node(op="mean")
