"""Where half precision pays."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Whether this is a CPU that multiplies bfloat16 itself. One that emulates it is far slower."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
