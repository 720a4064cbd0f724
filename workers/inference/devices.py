"""Which devices workers use, and what their errors mean. torch is slow to import, so it is only for GPUs."""

import contextlib
import gc
import logging
import os
import re
import sys
from pathlib import Path

from cutlayer.errors import CutlayerError, InputError

log = logging.getLogger(__name__)

# The error types of Python and of torch's CUDA allocator. Then the words of the CUDA runtime, of its libraries, of
# torch on a CPU, of ONNX Runtime, and of C++.
_OUT_OF_MEMORY = re.compile(
    r"^\w*MemoryError:|"
    r"out of memory|ALLOC(ATION)?_FAILED|(can't|cannot|failed to) allocate memory|not enough memory|bad[ _]alloc",
    re.IGNORECASE,
)
_CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")


class DeviceLost(CutlayerError):
    """The device no longer works in this process."""


def choose(wanted: str) -> list[str]:
    """The devices that a setting names: `auto`, `cpu`, `cuda` for every GPU, `cuda:N`, or several with commas."""
    if wanted == "cpu":
        return ["cpu"]
    import torch

    # With a driver that is too old for this torch, a GPU is counted although it cannot be used.
    counted = torch.cuda.device_count()
    gpus = [f"cuda:{index}" for index in range(counted)] if counted and torch.cuda.is_available() else []
    unusable = f"torch cannot use this host's GPU. Its driver may be too old for CUDA {torch.version.cuda}"
    if wanted == "auto":
        if counted and not gpus:
            log.warning("%s. Heads will run on the CPU.", unusable)
        return gpus or ["cpu"]

    chosen = []
    for name in wanted.replace(",", " ").split():
        if name == "cpu" or name in gpus:
            chosen.append(name)
        elif name == "cuda" and gpus:
            chosen += gpus
        elif re.fullmatch(r"cuda(:\d+)?", name):
            found = unusable if counted and not gpus else f"torch sees {', '.join(gpus) or 'no GPU'}"
            raise InputError(f'The device "{name}" was asked for, but {found}. Check the driver, or use cpu.')
        else:
            raise InputError(f'"{name}" is not a device. Use auto, cpu, cuda or cuda:N.')
    if not chosen:
        raise InputError("No device is named. Use auto, cpu, cuda or cuda:N.")
    return chosen


def core_count() -> int:
    """The cores that this process may use, which in a container can be fewer than the host has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def memory_bytes(device: str) -> int:
    if device != "cpu":
        import torch

        return int(torch.cuda.get_device_properties(device).total_memory)
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # Without a limit the file is absent, or holds "max".
    with contextlib.suppress(OSError, ValueError):
        total = min(total, int(_CONTAINER_MEMORY.read_text()))
    return total


def free_unused_memory(device: str) -> None:
    # An exported head refers to itself, so only a collection frees its weights.
    gc.collect()
    if device != "cpu":
        import torch

        torch.cuda.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    return bool(_OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"))


def require_usable(device: str, cause: BaseException) -> None:
    """Check a device after an error. After a fatal CUDA error, every later call in the process fails."""
    if device == "cpu":
        return
    import torch

    try:
        torch.ones(1, device=device).cpu()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise DeviceLost(f"{device} failed: {type(cause).__name__}") from None


if __name__ == "__main__":
    try:
        print(*choose(sys.argv[1]))
    except InputError as error:
        sys.exit(str(error))
