"""The `rgb_array` frame."""

import math
import textwrap
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from gorthaur_gym.envs.snapshot import Snapshot

WIDTH, HEIGHT = 416, 240  # multiples of 16, as video codecs require
_MARGIN, _LINE_HEIGHT, _LINE_LENGTH = 8, 14, 57
_INNER_WIDTH = WIDTH - 2 * _MARGIN
_BACKGROUND, _INACTIVE, _ACTIVE, _AVAILABLE, _REWARDED, _UNREWARDED = range(6)
_NEGATIVE = _AVAILABLE  # the color of a feature below 0
_PALETTE = np.array(
    [(255, 255, 255), (232, 232, 232), (0, 114, 178), (150, 200, 235), (0, 158, 115), (213, 94, 0)],
    np.uint8,
)


def draw_snapshot(snapshot: Snapshot) -> NDArray[np.uint8]:
    """Return an RGB image with a progress bar, a cell per feature and a cell per arm."""
    frame = np.full((HEIGHT, WIDTH, 3), 255, np.uint8)
    canvas = frame[:, _MARGIN:-_MARGIN]
    title, *last_step, features = snapshot.format_lines()
    name, _, progress = title.rpartition(": ")
    name = _truncate_middle(name, _LINE_LENGTH - len(progress) - 2)
    _draw_text(canvas, 6, f"{name}: {progress}")
    canvas[24:28] = _PALETTE[_INACTIVE]
    canvas[24:28, : _INNER_WIDTH * snapshot.round_index // snapshot.round_count] = _PALETTE[_ACTIVE]

    for index, line in enumerate(textwrap.wrap(features[:400], _LINE_LENGTH, max_lines=3)):
        _draw_text(canvas, 34 + index * _LINE_HEIGHT, line)
    signs = [snapshot.context > 0, snapshot.context < 0]
    _draw_cells(canvas[80:120], np.select(signs, [_ACTIVE, _NEGATIVE], _INACTIVE))

    arm_colors = np.full(snapshot.world.dataset.n_arms, _AVAILABLE)
    if (mask := snapshot.mask) is not None:
        arm_colors[mask == 0] = _INACTIVE
    for arm, reward in reversed(snapshot.last_slate):  # a duplicate shows its first slot
        arm_colors[arm] = _REWARDED if reward else _UNREWARDED
    _draw_text(canvas, 128, _truncate_middle(last_step[0] if last_step else "arms", _LINE_LENGTH))
    _draw_cells(canvas[146:-_MARGIN], arm_colors)
    return frame


def _draw_cells(canvas: NDArray[np.uint8], colors: NDArray[Any]) -> None:
    """Draw a grid of squares. If cells outnumber pixels, a pixel shows its highest color index."""
    height, width = canvas.shape[:2]
    cells_per_pixel = math.ceil(len(colors) / (height * width))
    colors = np.maximum.reduceat(colors, np.arange(0, len(colors), cells_per_pixel))
    size = next(
        side for side in range(32, 0, -1) if (height // side) * (width // side) >= len(colors)
    )
    grid = np.full((height // size, width // size), _BACKGROUND)
    grid.flat[: len(colors)] = colors
    pixels = _PALETTE[grid].repeat(size, axis=1).repeat(size, axis=0)
    if size > 2:
        pixels[size - 1 :: size] = pixels[:, size - 1 :: size] = _PALETTE[_BACKGROUND]
    canvas[: pixels.shape[0], : pixels.shape[1]] = pixels


def _draw_text(canvas: NDArray[np.uint8], top: int, text: str) -> None:
    if text:
        pixels = np.hstack([_rasterize_glyph(character) for character in text[:_LINE_LENGTH]])
        canvas[top : top + _LINE_HEIGHT, : pixels.shape[1]] = pixels[..., None]


def _truncate_middle(text: str, length: int) -> str:
    """Shorten `text` to `length`, keeping the suffix with "(simulated)" or the reward."""
    return text if len(text) <= length else f"{text[: length - 13]}…{text[-12:]}"


@lru_cache(maxsize=4096)
def _rasterize_glyph(character: str) -> NDArray[np.uint8]:
    glyph = Image.new("L", (_INNER_WIDTH // _LINE_LENGTH, _LINE_HEIGHT), 255)
    ImageDraw.Draw(glyph).text((0, 0), character, fill=30, font=_load_font())
    return np.asarray(glyph)


@cache
def _load_font() -> ImageFont.FreeTypeFont:
    """Load Matplotlib's monospaced font without importing Matplotlib; Pillow's has only ASCII."""
    spec: Any = find_spec("matplotlib")
    path = Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSansMono.ttf"
    return ImageFont.truetype(path, 11)
