"""Synthetic labelled videos of a stick figure that alternates between standing and actions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw

from extract.common.files import open_atomic_writer

_LABELS = ("wave", "squat", "cartwheel")
_WIDTH = 320
_HEIGHT = 240
_FPS = 15
_LINE_WIDTH = 8

# With one thread, equal seeds give equal bytes, so cached features remain valid.
_ENCODER_OPTIONS = {"preset": "veryfast", "threads": "1"}


class Action(NamedTuple):
    start_seconds: float
    end_seconds: float
    label: str


@dataclass(frozen=True)
class _Appearance:
    background_colour: tuple[int, ...]
    figure_colour: tuple[int, ...]
    scale: float  # pixels per unit of the pose's coordinates
    sway_phase: float


def draw_video(path: Path, seconds: float, seed: int) -> list[Action]:
    """Write an MP4 file to `path`, and return its actions."""
    rng = np.random.default_rng(seed)
    actions = list(_sample_actions(seconds, rng))
    appearance = _sample_appearance(rng)
    with open_atomic_writer(path) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", _FPS, dict(_ENCODER_OPTIONS))
        stream.cctx.width = _WIDTH
        stream.cctx.height = _HEIGHT
        for time_seconds in np.arange(round(seconds * _FPS)) / _FPS:
            image = _draw_frame(actions, time_seconds, appearance)
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return actions


def _sample_actions(duration_seconds: float, rng: np.random.Generator) -> Iterator[Action]:
    end_seconds = 0.0
    while True:
        for label in rng.permutation(_LABELS):
            start_seconds = round(end_seconds + rng.uniform(1.0, 3.5), 1)
            end_seconds = round(start_seconds + rng.uniform(2.0, 4.5), 1)
            if end_seconds > duration_seconds:
                return
            yield Action(start_seconds, end_seconds, str(label))


def _sample_appearance(rng: np.random.Generator) -> _Appearance:
    return _Appearance(
        background_colour=tuple(rng.integers(190, 256, 3).tolist()),
        figure_colour=tuple(rng.integers(0, 110, 3).tolist()),
        scale=rng.uniform(36, 44),
        sway_phase=rng.uniform(0, math.tau),
    )


def _draw_frame(actions: list[Action], time_seconds: float, appearance: _Appearance) -> Image.Image:
    sway_pixels = 25 * math.sin(time_seconds / 3 + appearance.sway_phase)
    hip = complex(_WIDTH / 2 + sway_pixels, _HEIGHT * 0.58)
    action = _find_action(actions, time_seconds)
    polylines = [hip + appearance.scale * line for line in _compute_pose(action, time_seconds)]
    image = Image.new("RGB", (_WIDTH, _HEIGHT), appearance.background_colour)
    canvas = ImageDraw.Draw(image)
    for polyline in polylines:
        points = [(point.real, point.imag) for point in polyline]
        canvas.line(points, appearance.figure_colour, _LINE_WIDTH, joint="curve")
    head = polylines[0][-1]
    canvas.circle((head.real, head.imag), appearance.scale * 0.35, appearance.figure_colour)
    return image


def _find_action(actions: list[Action], time_seconds: float) -> Action | None:
    for action in actions:
        if action.start_seconds <= time_seconds < action.end_seconds:
            return action
    return None


def _compute_pose(action: Action | None, time_seconds: float) -> list[np.ndarray]:
    """Return the spine, then the limbs, as points x + iy relative to the hip, y downwards."""
    oscillation = math.sin(7 * time_seconds)
    arm = [0.3 - 0.6j, 0.4 + 0.05 * oscillation]
    leg = [0.2 + 0.8j, 0.25 + 1.6j]
    translation = 0j
    rotation = 1 + 0j
    match action:
        case Action(label="wave"):
            arm = [0.7 - 1.6j, 0.9 + 0.4 * oscillation - 2.3j]
        case Action(label="squat"):
            arm = [0.7 - 0.7j, 0.1 - 0.9j]
            leg = [0.9, 0.6 + 0.8j]
            translation = (0.7 + 0.1 * oscillation) * 1j
        case Action(start_seconds, end_seconds, label="cartwheel"):
            arm = [0.6 - 1.6j, 1.2 - 2j]
            leg = [0.5 + 0.7j, 1 + 1.3j]
            progress = (time_seconds - start_seconds) / (end_seconds - start_seconds)
            rotation = np.exp(1j * math.tau * (0.1 + 0.8 * progress))
    spine = np.array([0, -1.7j])
    right_limbs = [np.array([-1.2j, *arm]), np.array([0, *leg])]
    left_limbs = [-limb.conj() for limb in right_limbs]
    return [line * rotation + translation for line in (spine, *right_limbs, *left_limbs)]
