"""Device selection, and bfloat16 autocast where it is faster than float32."""

import logging
import re
from functools import cache

import torch

# With smaller inputs, casting the weights takes longer than bfloat16 saves.
MIN_BF16_BATCH_SIZE = 128
MIN_BF16_FEATURE_COUNT = 128


def select_device() -> torch.device:
    """Return the CUDA device if this PyTorch build can run on it, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() and _is_cuda_usable() else "cpu")


@cache
def _is_cuda_usable() -> bool:
    # A ROCm build reports its devices as CUDA devices, with other architecture names.
    if torch.version.hip:
        return True
    architectures = torch.cuda.get_arch_list()
    # Every device, so that all torchrun processes select the same device type.
    for index in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(index)
        if not has_kernels((major, minor), architectures):
            logging.getLogger(__name__).warning(
                f"Using the CPU: PyTorch has no kernels for GPU {index} (compute capability "
                f"{major}.{minor}), only for {' '.join(architectures)}. Install a build for that "
                "GPU, or select another with CUDA_VISIBLE_DEVICES."
            )
            return False
    return True


def has_kernels(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Return whether a GPU of that compute capability runs code built for any of `architectures`.

    Machine code (sm_XY) runs on X.Y and later minor versions, and PTX (compute_XY) on every later
    version. The suffix "a" restricts either to X.Y, and "f" to major version X.
    """
    for kind, major, minor, suffix in re.findall(
        r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(architectures)
    ):
        target = int(major), int(minor)
        if suffix == "a":
            is_compatible = capability == target
        elif kind == "sm" or suffix == "f":
            is_compatible = capability[0] == target[0] and capability >= target
        else:
            is_compatible = capability >= target
        if is_compatible:
            return True
    return False


def supports_bf16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def benefits_from_bf16(inputs: torch.Tensor) -> bool:
    is_large = len(inputs) >= MIN_BF16_BATCH_SIZE and inputs.shape[1] >= MIN_BF16_FEATURE_COUNT
    return is_large and supports_bf16(inputs.device)


def make_autocast(inputs: torch.Tensor) -> torch.autocast:
    """Return the autocast context for layers that take `inputs`, of shape [batch, features]."""
    return torch.autocast(inputs.device.type, torch.bfloat16, enabled=benefits_from_bf16(inputs))
