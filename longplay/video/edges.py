"""Edge maps, which compare images independently of their palette."""

import cv2
import numpy as np

from longplay.envs.frames import halve_size

# Edge strength saturates as x / (x + half saturation), with x in gray levels per pixel.
EDGE_HALF_SATURATION = 6.0
VERTICAL_EDGE_HALF_SATURATION = 16
# The rows of a half-size frame that are below the score bar, and above any logo or caption.
VERTICAL_EDGE_ROWS = slice(12, 96)


def compute_edge_map(image: np.ndarray) -> np.ndarray:
    """Return [height, width, 2]: the color gradient magnitude along x and y, from 0 to 1."""
    # Blurring first removes dither and fine textures, which scaling does not preserve.
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.0)
    gradients = [cv2.Sobel(blurred, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1))]
    weights = np.full((1, 3), 1 / 3)
    magnitudes = cv2.merge([cv2.transform(np.abs(gradient), weights) for gradient in gradients])
    # Saturation gives a faint wall about as much weight as a bright caption.
    return magnitudes / (magnitudes + EDGE_HALF_SATURATION)


def apply_high_pass(edge_map: np.ndarray) -> np.ndarray:
    """Subtract the local mean. Without this, any textured image matches a brick wall."""
    return edge_map - cv2.blur(edge_map, (15, 15))


def compute_high_pass_edges(image: np.ndarray) -> np.ndarray:
    return apply_high_pass(compute_edge_map(image))


def to_unit_vectors(edge_maps: np.ndarray) -> np.ndarray:
    """Flatten, center and normalize each map, so that a dot product is a correlation."""
    vectors = edge_maps.reshape(len(edge_maps), -1)
    vectors = vectors - vectors.mean(axis=1, keepdims=True)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-3)


def compute_correlation(edges_a: np.ndarray, edges_b: np.ndarray) -> float:
    centered_a = (edges_a - edges_a.mean()).ravel()
    centered_b = (edges_b - edges_b.mean()).ravel()
    norm_product = np.linalg.norm(centered_a) * np.linalg.norm(centered_b)
    return float(centered_a @ centered_b / (norm_product + 1e-3))


def correlate_by_direction(edges_a: np.ndarray, edges_b: np.ndarray) -> list[float]:
    """Return the correlation of the vertical edges of two maps, and that of the horizontal."""
    return [compute_correlation(edges_a[..., axis], edges_b[..., axis]) for axis in (0, 1)]


def compute_vertical_edges(frames: np.ndarray) -> np.ndarray:
    """Return a zero-mean descriptor of the room layout for each half-size frame.

    The descriptor is not learned, so it also works in rooms that no training video shows.
    """
    stacked_rows = frames[:, VERTICAL_EDGE_ROWS].reshape(-1, *frames.shape[2:])
    # Downscaling removes dither and brick textures, which differ between recordings.
    pixels = halve_size(stacked_rows.astype(np.float32))
    differences = np.abs(np.diff(pixels, axis=1, append=pixels[:, -1:]))
    magnitudes = differences @ np.full(3, 1 / 3, np.float32)
    strengths = magnitudes / (magnitudes + VERTICAL_EDGE_HALF_SATURATION)
    descriptors = halve_size(strengths).reshape(len(frames), -1)
    return descriptors - descriptors.mean(axis=1, keepdims=True)
