"""Frozen pretrained baselines, whose training data contains no game."""

import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torchvision.models import get_model
from torchvision.transforms import v2

from longplay.common.devices import select_device
from longplay.common.errors import LongplayError
from longplay.envs.frames import resize_frames

DINOV2_MODEL = "facebook/dinov2-small"
INSTALL_HINT = "run pip install '.[pretrained]' in Longplay's checkout"
# 8 by 10 DINOv2 patches: more pixels than the keypoint network gets, and fast enough on a laptop.
INPUT_SIZE = 112, 140
PREPROCESS = v2.Compose(
    [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),  # Of ImageNet.
    ]
)
ImageEncoder = Callable[[Tensor], Tensor]


def is_dinov2_installed() -> bool:
    return find_spec("transformers") is not None


def _load_dinov2(device: torch.device) -> ImageEncoder:
    """Load DINOv2-small (Oquab et al. 2023), with the class token as its output."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained(DINOV2_MODEL, use_safetensors=True).to(device)
    return lambda images: model(images).pooler_output


def _load_resnet18(device: torch.device) -> ImageEncoder:
    """Load torchvision's ImageNet ResNet-18, with the pooled features as its output."""
    model = get_model("resnet18", weights="IMAGENET1K_V1")
    model.fc = nn.Identity()
    return model.eval().to(device)


PRETRAINED_LOADERS = {"resnet18": _load_resnet18, "dinov2": _load_dinov2}


def load_pretrained(name: str) -> Callable[[Iterable[np.ndarray]], np.ndarray]:
    """Return a function from frame chunks to one unit embedding per frame. It may download."""
    device = select_device()
    try:
        # torchvision announces a download on standard output, where a command's JSON goes.
        with redirect_stdout(sys.stderr):
            encoder = PRETRAINED_LOADERS[name](device)
    except OSError:
        raise LongplayError(
            f"the weights of {name} could not be downloaded; leave that row out with --rows"
        ) from None

    @torch.inference_mode()
    def embed_chunk(frames: np.ndarray) -> np.ndarray:
        images = torch.from_numpy(resize_frames(frames, INPUT_SIZE)).to(device).permute(0, 3, 1, 2)
        return normalize(encoder(PREPROCESS(images))).cpu().numpy()

    return lambda frame_chunks: np.concatenate([embed_chunk(frames) for frames in frame_chunks])
