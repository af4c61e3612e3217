"""Data augmentation that imitates differences between recordings, on the frames' device.

No shape and no branch depends on a random sample, so that a CUDA graph can replay all of it.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample
from torchvision.transforms.v2.functional import resize

MAX_SHIFT_PX = 2.0
MAX_SCALE_ERROR = 0.02
SCORE_BAR_FRACTION = 0.12  # Of the frame's height; Atari games draw the score there.


def sample_affine_parameters(count: int, device: torch.device) -> Tensor:
    """Return [count, 4] crop errors from -1 to 1: the x and y shifts, then the x and y scales."""
    return 2 * torch.rand(count, 4, device=device) - 1


def apply_affine(images: Tensor, affine_parameters: Tensor) -> Tensor:
    """Shift and scale `images` [N, channels, height, width]."""
    count, _, height, width = images.shape
    # Not affine_grid, which takes longer than the sampling itself.
    grid = torch.empty(count, height, width, 2, device=images.device)
    for axis, (length, shape) in enumerate(((width, (1, -1)), (height, (-1, 1)))):
        centers = 2 * torch.arange(length, device=images.device).view(shape) + 1 - length
        shift, scale = affine_parameters[:, axis::2, None, None].unbind(dim=1)
        scaled_centers = centers * (1 + MAX_SCALE_ERROR * scale)
        grid[..., axis] = (scaled_centers + 2 * MAX_SHIFT_PX * shift) / length
    return grid_sample(images, grid, align_corners=False)


def augment_frames(frames: Tensor, affine_parameters: Tensor) -> Tensor:
    """Shift, recolor, occlude and blur `frames` [N, height, width, 3], from 0 to 255."""
    images = frames.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    bar_height = round(SCORE_BAR_FRACTION * frames.shape[1])
    # Shuffle the score and lives within the batch, or their digits would identify the scene.
    permutation = _sample_uniform(images, 0, 1).flatten().argsort()
    images[:, :, :bar_height] = images[permutation, :, :bar_height]
    images = apply_affine(images, affine_parameters)
    images[::2] = _warp_palette(images[::2])
    images = apply_color_jitter(images)
    # A batch is in random order, so a stride selects a random subset.
    apply_random_erasing(images[0::5], max_size_px=20, outline_only=False)
    apply_random_erasing(images[1::3], max_size_px=45, outline_only=True)
    _erase_top_rows(images[2::11], max_rows=2 * bar_height)
    images[3::7] = _apply_random_blur(images[3::7])
    return images.permute(0, 2, 3, 1)


def apply_color_jitter(images: Tensor) -> Tensor:
    """Permute, mix or desaturate the channels, then vary contrast, black level and gamma."""
    mode = _sample_uniform(images, 0, 1, 1, 1)
    identity = torch.eye(3, device=images.device)
    permutations = identity[_sample_uniform(images, 0, 1, 3).argsort(dim=1)]
    matrices = torch.where(mode < 0.35, permutations, identity)
    mixtures = _sample_uniform(images, 0, 1, 3, 3) ** 3 + 1e-4
    mixtures = mixtures / mixtures.sum(dim=2, keepdim=True)
    matrices = matrices.lerp(mixtures, _sample_uniform(images, 0, 0.8, 1, 1))
    # Random around an approximation of the luma weights.
    gray_weights = (0.2 + identity[1] * 0.3) * _sample_uniform(images, 0.6, 1.4, 1, 3)
    contrast = _sample_uniform(images, 0.65, 1.35, 1, 1)
    matrices = torch.where(mode > 0.85, gray_weights, matrices) * contrast
    black_levels = _sample_uniform(images, -12, 30, 1, 1) + _sample_uniform(images, -10, 10, 3, 1)
    # Some images keep the emulator's palette, which the agent observes.
    keeps_palette = _sample_uniform(images, 0, 1, 1, 1) < 0.15
    matrices = torch.where(keeps_palette, identity, matrices)
    pixels = torch.baddbmm(black_levels * ~keeps_palette, matrices, images.flatten(2))
    pixels.clamp_(0, 255)
    curvature = _sample_uniform(images[::2], -0.5, 0.5, 1, 1) / 255
    pixels[::2].mul_(torch.addcmul(1 + 255 * curvature, curvature, pixels[::2], value=-1))
    return pixels.view(images.shape)


def apply_random_erasing(images: Tensor, max_size_px: int, outline_only: bool) -> None:
    """Draw a rectangle of a random color on each of `images`, in place."""
    outer_masks = []
    inner_masks = []
    for length, shape in zip(images.shape[2:], ((-1, 1), (1, -1)), strict=True):
        coordinates = torch.arange(length, device=images.device).view(shape)
        offsets = coordinates - _sample_uniform(images, -8, length)
        sizes = _sample_uniform(images, 4, max_size_px)
        outer_masks.append((offsets >= 0) & (offsets < sizes))
        inner_masks.append((offsets >= 1) & (offsets < sizes - 1))
    mask = outer_masks[0] & outer_masks[1]
    if outline_only:
        mask &= ~(inner_masks[0] & inner_masks[1])
    images.copy_(torch.where(mask, _sample_uniform(images, 0, 255, 3, 1, 1), images))


def _sample_uniform(images: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """Return [len(images), *shape] samples. The default shape broadcasts over an image."""
    size = len(images), *(shape or (1, 1, 1))
    return torch.empty(size, device=images.device).uniform_(low, high)


def _warp_palette(images: Tensor) -> Tensor:
    """Shift each color independently, as another emulator's palette or an unseen room would."""
    sinusoids = (_sample_uniform(images, -1, 1, 3, 3) / 50 @ images.flatten(2)).sin_()
    pixels = torch.baddbmm(images.flatten(2), _sample_uniform(images, -60, 60, 3, 3), sinusoids)
    return pixels.clamp_(0, 255).view(images.shape)


def _erase_top_rows(images: Tensor, max_rows: int) -> None:
    rows = torch.arange(max_rows, device=images.device)[:, None]
    images[:, :, :max_rows] *= rows >= _sample_uniform(images, 0, max_rows)


def _apply_random_blur(images: Tensor) -> Tensor:
    blurred = resize(avg_pool2d(images, 2), list(images.shape[2:]), antialias=False)
    return images.lerp(blurred, _sample_uniform(images, 0.3, 1))
