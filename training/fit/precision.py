"""The number type in which a device trains quickest."""

import functools

import torch

_FAST_IN_16_BITS = ("avx512_bf16", "amx_bf16")


@functools.cache
def quick_type(device: torch.device) -> torch.dtype:
    """bfloat16 is twice as quick as float32 on a processor that has it, and many times slower on one that has not."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = any(map(torch.cpu.get_capabilities().get, _FAST_IN_16_BITS))
    return torch.bfloat16 if has_bfloat16 else torch.float32


def quickly(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=quick_type(device) == torch.bfloat16)
