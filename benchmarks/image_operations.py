"""CPU time of torchvision's image operations, as a ratio to Longplay's, on one training batch.

Each image of a batch needs its own random parameters. torchvision takes one set per call, so its
augmentations loop over the images.
"""

import time
import timeit
from collections.abc import Callable

import torch
from torch.nn.functional import interpolate
from torchvision.transforms import InterpolationMode, v2

from longplay.embedder import augment
from longplay.envs.frames import HALF_HEIGHT, HALF_WIDTH, SCREEN_HEIGHT, SCREEN_WIDTH, resize_frames

BATCH_SIZE = 144
SIZE = [HALF_HEIGHT, HALF_WIDTH]


def measure_seconds(operation: Callable[[], object]) -> float:
    return min(timeit.repeat(operation, timer=time.process_time, repeat=7, number=3))


def main() -> None:
    torch.set_num_threads(1)
    screens = torch.randint(256, (BATCH_SIZE, SCREEN_HEIGHT, SCREEN_WIDTH, 3), dtype=torch.uint8)
    images = 255 * torch.rand(BATCH_SIZE, 3, *SIZE)
    unit_images = images / 255
    coarse_images = images[..., ::2, ::2].contiguous()
    affine_parameters = augment.sample_affine_parameters(BATCH_SIZE, images.device)
    affine = v2.RandomAffine(0, (0.02, 0.02), (0.98, 1.02), None, InterpolationMode.BILINEAR)
    jitter = v2.Compose([v2.RandomChannelPermutation(), v2.ColorJitter(0.35, 0.35, 0.35)])
    erase = v2.RandomErasing(1, scale=(0.002, 0.05), inplace=True)
    operations = {
        "halve a screen": (
            lambda: resize_frames(screens.numpy()),
            lambda: v2.functional.resize(screens.permute(0, 3, 1, 2), SIZE, antialias=False),
        ),
        "shift and scale": (
            lambda: augment.apply_affine(images, affine_parameters),
            lambda: torch.stack([affine(image) for image in images]),
        ),
        "recolor": (
            lambda: augment.apply_color_jitter(images),
            lambda: torch.stack([jitter(image) for image in unit_images]),
        ),
        "occlude": (
            lambda: augment.apply_random_erasing(images, max_size_px=20, outline_only=False),
            lambda: [erase(image) for image in images],
        ),
        "upsample, for blur": (
            lambda: interpolate(coarse_images, SIZE, mode="bilinear"),
            lambda: v2.functional.resize(coarse_images, SIZE, antialias=False),
        ),
    }
    for name, (longplay_operation, torchvision_operation) in operations.items():
        ratio = measure_seconds(torchvision_operation) / measure_seconds(longplay_operation)
        print(f"{name:20}{ratio:5.2f}")


if __name__ == "__main__":
    main()
