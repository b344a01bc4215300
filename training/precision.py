"""Mixed precision, on the devices that have instructions for it."""

from typing import Any

import torch


def autocast(precision: str, device: torch.device) -> torch.autocast:
    # The cache would hand a replay the weights that its rollout cast, which carry no gradient.
    return torch.autocast(device.type, torch.bfloat16, uses_bfloat16(precision, device), cache_enabled=False)


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Only where the device has instructions for it, since emulation is far slower than float32."""
    if device.type == "cuda":
        return precision != "float32" and torch.cuda.is_bf16_supported(including_emulation=False)
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return precision == "bfloat16" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
