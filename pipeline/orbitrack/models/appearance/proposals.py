"""The first stage of a look: an image pyramid, where craft may be in it, and where it shows water."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orbitrack.models.appearance.network import NO_DATA, STRIDE, TILE, AppearanceNetwork, normalised
from orbitrack.ops.affine import grown
from orbitrack.ops.assignment import near_pairs
from orbitrack.ops.tensors import autocast
from orbitrack.preprocess.tiling import cut, snapped
from orbitrack.types import Flags, Floats, Window

LEVELS = 4
"""Each halves the one before. A level finds craft of 12 to 68 of its own pixels."""
_PART, _REACH = 1024, 96
"""The proposal network reads parts of this side, with the margin that it can see across."""
_AROUND = np.ones((3, 3), np.uint8)


class Cues(NamedTuple):
    """The discs in which motion has found craft."""

    centre: Floats
    radius: Floats
    reach: float
    """How far beyond its disc a craft may lie. Nothing further is worth examining."""

    def scaled(self, factor: float) -> "Cues":
        return Cues(self.centre * factor, self.radius * factor, self.reach * factor)

    def hold(self, places: Floats, margin: float) -> Flags:
        return np.isin(np.arange(len(places)), near_pairs(self.centre, self.radius + margin, places)[1])

    def bounds(self, limits: Window, margin: float) -> Window:
        """The part of `limits` that holds the discs that touch it, each with a margin. It may be empty."""
        low, high = (self.centre + sign * (self.radius[:, None] + margin) for sign in (-1, 1))
        touches = ((high > limits[:2]) & (low < np.add(limits[:2], limits[2:]))).all(1)
        if not touches.any():
            return limits._replace(width=0, height=0)
        corner, far = low[touches].min(0).astype(int), high[touches].max(0).astype(int)
        return grown(
            snapped(Window(*corner.tolist(), *(far - corner).tolist()), 2 * STRIDE, (0, 0)), 0, limits
        )


@dataclass(frozen=True)
class Level:
    pixels: Tensor
    """(H, W, 3)"""
    heat: Floats
    """The probability of a craft's centre, for each square of STRIDE pixels."""
    water: Floats

    def tile(self, corner: NDArray[np.integer], side: int) -> Tensor:
        return _part(self.pixels, Window(int(corner[0]), int(corner[1]), side, side))

    def peaks(self, min_score: float, apart: int) -> Floats:
        """(N, 2): the middles of the cells that are local maxima, and not within `apart` of a better one."""
        rows, columns = np.nonzero((self.heat == cv2.dilate(self.heat, _AROUND)) & (self.heat > min_score))
        places = (np.column_stack([columns, rows]) + 0.5) * STRIDE
        places = places[np.argsort(-self.heat[rows, columns], kind="stable")]
        keep, (one, other) = np.ones(len(places), bool), near_pairs(places, apart, places)
        for better, worse in sorted(zip(one[one < other].tolist(), other[one < other].tolist(), strict=True)):
            keep[worse] &= not keep[better]
        return places[keep]


def at(cells: Floats, points: Floats) -> Floats:
    """The values of a map at (N, 2) points in its level's pixels."""
    x, y = (points // STRIDE).astype(int).clip(0, np.array(cells.shape[::-1]) - 1).T
    return cells[y, x]


def widened(cells: Floats) -> Floats:
    """The highest value among each cell and its neighbours."""
    return np.asarray(cv2.dilate(cells, _AROUND), np.float32)


def pyramid_of(network: AppearanceNetwork, image: NDArray[np.uint8], cues: Cues | None) -> list[Level]:
    """The levels of an (H, W, 3) image, finest first. Far from any `cues`, their maps are 0."""
    images = [image]
    while len(images) < LEVELS and min(images[-1].shape[:2]) >= TILE // 2:
        half = cv2.resize(images[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        images.append(np.asarray(half, np.uint8))
    levels: list[Level] = []
    for depth in reversed(range(len(images))):
        pixels = torch.tensor(images[depth], device=network.device)
        levels.append(Level(pixels, *_maps(network, pixels, cues and cues.scaled(2**-depth))))
    return [*map(_with_open_water, levels[:0:-1], levels[-2::-1]), levels[0]]


def _with_open_water(level: Level, coarser: Level) -> Level:
    """Water counts where the next coarser level sees some nearby too. Close up, asphalt resembles it."""
    # Rounding may leave the coarser level a cell short.
    nearby = widened(np.pad(coarser.water, (0, 1), "edge")).repeat(2, 0).repeat(2, 1)
    height, width = level.water.shape
    return replace(level, water=np.minimum(level.water, nearby[:height, :width]))


def _part(pixels: Tensor, window: Window) -> Tensor:
    """(H, W, 3): a part of an image, with NO_DATA wherever it passes the edge."""
    inside = grown(window, 0, Window(0, 0, pixels.shape[1], pixels.shape[0]))
    if inside == window:
        return pixels[inside.slices]
    part = pixels.new_tensor(NO_DATA * window.width).view(-1, 3).repeat(window.height, 1, 1)
    within_part = inside._replace(left=inside.left - window.left, top=inside.top - window.top)
    part[within_part.slices] = pixels[inside.slices]
    return part


def _maps(network: AppearanceNetwork, pixels: Tensor, cues: Cues | None) -> Floats:
    """(2, H/8, W/8): the probabilities of a craft's centre and of water."""
    height, width = (side + -side % (2 * STRIDE) for side in pixels.shape[:2])
    maps = torch.zeros(2, height // STRIDE, width // STRIDE, device=pixels.device)
    whole = Window(0, 0, width, height)
    for part in cut(whole, _PART):
        # A box may be centred a quarter of a tile from its proposal, and needs the water there.
        core = cues.bounds(part, cues.reach + TILE // 4 + STRIDE) if cues else part
        if not core.width or not core.height:
            continue
        read = grown(core, _REACH, whole)
        images = normalised(_part(pixels, read)[None].permute(0, 3, 1, 2), network.dtype)
        with autocast(images):
            logits = network.proposals(images)[0][0]
        own = core._replace(left=core.left - read.left, top=core.top - read.top)
        source, target = (Window(*(n // STRIDE for n in window)).slices for window in (own, core))
        maps[:, *target] = logits[source].sigmoid().permute(2, 0, 1)
    return maps.cpu().numpy()
