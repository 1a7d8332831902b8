"""Clips with known motion and occlusion: a panning background, and two boxes of which one is in front."""

import cv2
import numpy as np

WIDTH, HEIGHT = 320, 240


def texture(rng, height, width):
    layers = [rng.normal(size=(height // cell + 2, width // cell + 2, 3)) for cell in (4, 10, 30)]
    detail = sum(cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC) for layer in layers)
    return (rng.uniform(80, 170, 3) + 20 * detail).clip(0, 255).astype(np.float32)


def scene(seed, frames=14, points=96):
    """The video, queries on random frames, and the true pixel positions (F, M, 2) and visibility (F, M)."""
    rng = np.random.default_rng(seed)
    sizes = np.array([[WIDTH + 200, HEIGHT + 200], [80, 70], [60, 90]])
    middles = np.array([[-100, -100], rng.uniform(40, 160, 2), rng.uniform(40, 160, 2)])
    speeds = rng.uniform(-1, 1, (3, 2)) * [[3], [9], [9]]
    time = (np.arange(frames) - frames / 2)[:, None, None]
    corners = middles + speeds * time + 4 * np.sin(time / 3 + rng.uniform(0, 6, (3, 2)))  # F, layer, 2

    video = np.zeros((frames, HEIGHT, WIDTH, 3), np.float32)
    for layer, (width, height) in enumerate(sizes):
        picture = np.dstack([texture(rng, height, width), np.ones((height, width), np.float32)])
        for frame, (x, y) in zip(video, corners[:, layer], strict=True):
            moved = cv2.warpAffine(picture, np.array([[1, 0, x], [0, 1, y]]), (WIDTH, HEIGHT))
            frame[:] = frame * (1 - moved[..., 3:]) + moved[..., :3]
    video = (video + 2 * rng.standard_normal(video.shape, np.float32)).clip(0, 255).astype(np.uint8)

    def top_layer(pixels, corner):
        within = pixels[..., None, :] - corner
        return (((within >= -0.5) & (within < sizes - 0.5)).all(-1) * np.arange(3)).max(-1)

    start = rng.integers(frames, size=points)
    aim = np.arange(points) % 3  # a third of the points on each layer
    pixels = corners[start, aim] + rng.uniform(size=(points, 2)) * sizes[aim]
    pixels[aim == 0] = rng.uniform(size=((aim == 0).sum(), 2)) * [WIDTH, HEIGHT]
    pixels = pixels.clip(0, [WIDTH - 1, HEIGHT - 1])
    layer = top_layer(pixels, corners[start])
    truth = pixels + corners[:, layer] - corners[start, layer]
    inside = ((truth >= -0.5) & (truth <= [WIDTH - 0.5, HEIGHT - 0.5])).all(-1)
    visible = inside & (top_layer(truth, corners[:, None]) == layer)
    queries = np.column_stack([start, (2 * pixels + 1) / [WIDTH, HEIGHT] - 1]).astype(np.float32)
    return video, queries, truth, visible


def pixel_error(xy, truth):
    return np.linalg.norm(((xy + 1) * [WIDTH, HEIGHT] - 1) / 2 - truth, axis=-1)
