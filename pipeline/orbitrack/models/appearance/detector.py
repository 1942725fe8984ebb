"""Finds craft in one colour image, at every level of an image pyramid.

The proposal network reads all of each level. HB-YOLO examines a tile around each proposal, and then each of
its own boxes again, centred and turned. Ground that resembles a craft seldom does so from every side.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orbitrack.models.appearance.network import STRIDE, TILE, AppearanceNetwork, normalised
from orbitrack.models.appearance.proposals import Cues, Level, at, pyramid_of, widened
from orbitrack.ops.affine import within
from orbitrack.ops.assignment import near_pairs
from orbitrack.ops.boxes import NMSConfig, nms
from orbitrack.ops.tensors import autocast, in_batches, to_host
from orbitrack.types import Detections, Floats, Integers, Window

_NMS = NMSConfig(max_iou=0.7, large=0)


@dataclass(frozen=True)
class AppearanceConfig:
    """Lengths are in a level's pixels."""

    min_proposal: float = 0.3
    """The proposal network's score from which HB-YOLO examines a place."""
    min_likely_proposal: float = 0.2
    """The same where a craft is likely: on water, where motion points, or near one that was found."""
    neighbourhood: float = 192
    min_neighbour_score: float = 0.5
    """From which a box makes craft likely in its neighbourhood."""
    first_tile: int = 96
    """The side of what is examined around a proposal. Only the second, deciding look needs a whole TILE."""
    tile_core: int = 24
    """One tile serves every proposal this near its centre."""
    min_first_score: float = 0.3
    """From which a box is examined again."""
    min_score: float = 0.25
    """Of the mean over all of its views."""
    doubtful_scores: tuple[float, float] = (0.15, 0.7)
    """If the mean of its first two views lies between these, it gets two more."""
    sure_water: float = 0.7
    """The probability of water under a ship from which its score is left whole."""
    group_margin: float = 0.35
    """By how much a box must outscore a hull inside it to be taken for the ship itself."""
    largest_side: float = 56
    """A box is examined again at the finest level at which it is no larger."""


@dataclass(frozen=True)
class Look:
    """What one image shows, in its own pixels."""

    craft: Detections
    water: Floats
    """The probability of water, for each square of STRIDE pixels."""

    def water_at(self, points: Floats) -> Floats:
        return at(self.water, points)


@torch.inference_mode()
def look(
    network: AppearanceNetwork, image: NDArray[np.uint8], config: AppearanceConfig, cues: Cues | None = None
) -> Look:
    """Find the craft in an (H, W, 3) image, or only those near `cues`."""
    pyramid, whole = pyramid_of(network, image, cues), Window(0, 0, image.shape[1], image.shape[0])
    likely, weak = [], []
    for depth, level in enumerate(pyramid):
        places = level.peaks(config.min_likely_proposal, config.tile_core)
        near = cues and cues.scaled(2**-depth)
        places = places[near.hold(places, near.reach)] if near else places
        is_likely = (at(level.heat, places) > config.min_proposal) | (at(level.water, places) > 0.5)
        is_likely |= near.hold(places, config.tile_core) if near else False
        likely.append(places[is_likely])
        weak.append(places[~is_likely])
    found, waters = _examined(network, pyramid, likely, config), [level.water for level in pyramid]
    seeds = found[found.score * _water_weight(network, found, waters, config) > config.min_neighbour_score]
    # Most weak proposals are roofs, and examining them all would take three quarters of the time.
    for depth, places in enumerate(weak):
        centres = seeds.centre[seeds.frame == depth] / 2**depth
        weak[depth] = places[np.unique(near_pairs(centres, config.neighbourhood, places)[1])]
    first = Detections.join([found, _examined(network, pyramid, weak, config)])
    # Parts of larger boxes stay for now, since the larger ones may not survive.
    first = nms(replace(first, frame=0 * first.frame), replace(_NMS, min_container_score=1))
    second = _from_every_side(network, pyramid, first, config)
    second = replace(second, score=second.score * _water_weight(network, second, waters, config))
    second = second[(second.score > config.min_score) & within(whole, second.centre)]
    return Look(nms(_without_groups(second, config), _NMS), pyramid[0].water)


def _examined(
    network: AppearanceNetwork, pyramid: list[Level], places: list[Floats], config: AppearanceConfig
) -> Detections:
    """The boxes near each level's places, in the image's pixels and with their level as their frame."""
    depth = np.repeat(np.arange(len(places), dtype=np.int32), [len(own) for own in places])
    corners = np.concatenate(places).astype(int) - config.first_tile // 2
    tiles = [pyramid[own].tile(corner, config.first_tile) for own, corner in zip(depth, corners, strict=True)]
    found = _found_in(network, tiles, config.min_first_score)
    # Further out, a tile shows too little of what surrounds the object.
    found = found[np.abs(found.centre - config.first_tile / 2).max(1) < config.tile_core + STRIDE]
    found = replace(found, frame=depth[found.frame], centre=found.centre + corners[found.frame])
    found = Detections.join([found[found.frame == own].scaled(2**own) for own in range(len(pyramid))])
    # A ship with little water near it would not reach the least score.
    waters = [widened(level.water) for level in pyramid]
    return found[found.score * _water_weight(network, found, waters, config) > config.min_score]


def _level_of(found: Detections, levels: int, config: AppearanceConfig) -> Integers:
    level: Integers = np.ceil(np.log2(found.size.max(1).clip(1) / config.largest_side)).astype(int)
    return level.clip(0, levels - 1)


def _water_weight(
    network: AppearanceNetwork, found: Detections, waters: list[Floats], config: AppearanceConfig
) -> Floats:
    """What is left of a ship's score where it doesn't float, as a truck or a shed on a quay doesn't."""
    level, weight = _level_of(found, len(waters), config), np.ones(len(found), np.float32)
    for own, water in enumerate(waters):
        rows = (level == own) & (found.label == network.config.labels.index("ship"))
        weight[rows] = np.minimum(at(water, found.centre[rows] / 2**own) / config.sure_water, 1)
    return weight


def _without_groups(found: Detections, config: AppearanceConfig) -> Detections:
    """Less the boxes that hold a much shorter hull of nearly their own beam.

    At a coarse level, a ship with its wake or a line of moored ships looks like one long ship. A true part of
    a ship, such as its bridge or a hatch, is not as wide and as ship-like as that.
    """
    assert found.body is not None
    length, beam, axis = found.body.T
    outer, inner = near_pairs(found.centre, length * 0.6, found.centre)
    x, y = (found.centre[inner] - found.centre[outer]).T
    in_line = np.abs(y * np.cos(axis[outer]) - x * np.sin(axis[outer])) < beam[outer] / 2
    in_line &= np.cos(2 * (axis[outer] - axis[inner])) > 0.5
    is_hull = (length[inner] < 0.7 * length[outer]) & (beam[inner] > 0.5 * beam[outer])
    is_hull &= found.score[inner] > found.score[outer] - config.group_margin
    is_long = length[outer] > 3 * beam[outer]
    return found[~np.isin(np.arange(len(found)), outer[in_line & is_hull & is_long])]


def _found_in(network: AppearanceNetwork, tiles: list[Tensor], min_score: float) -> Detections:
    """The boxes in (H, W, 3) tiles, each in its tile's pixels and with the tile's position as its frame."""
    parts, first = [replace(Detections.none(), body=np.empty((0, 3), np.float32))], 0
    for batch in in_batches(torch.stack(tiles), 12) if tiles else ():
        images = normalised(batch.permute(0, 3, 1, 2), network.dtype)
        with autocast(images):
            columns = network.find(images, min_score)
        columns["frame"], first = columns["frame"] + first, first + len(batch)
        parts.append(Detections(**to_host(columns)))
    return Detections.join(parts)


def _from_every_side(
    network: AppearanceNetwork, pyramid: list[Level], first: Detections, config: AppearanceConfig
) -> Detections:
    """Each box as the mean over the quarter turns of a tile that is centred on it.

    Two of the four turns are enough where they leave no doubt.
    """
    level = _level_of(first, len(pyramid), config)
    zoom = 2.0 ** level[:, None]
    corners = (first.centre / zoom).astype(int) - TILE // 2
    tiles = [pyramid[own].tile(corner, TILE) for own, corner in zip(level, corners, strict=True)]
    expected = replace(first, size=first.size / zoom)
    # Each box's values, weighted by the scores of its views. The last column is the sum of those.
    sums, views, doubted = np.zeros((len(first), 9)), np.zeros(len(first)), np.arange(len(first))
    for turns in (1, 3), (0, 2):  # Opposite turns cancel any bias in position.
        box, turn = np.repeat(doubted, 2), np.tile(turns, len(doubted))
        found = _found_in(network, [tiles[i].rot90(int(k)) for i, k in zip(box, turn, strict=True)], 0.05)
        rows, values = _views_of(expected[box[found.frame]], found, turn[found.frame])
        np.add.at(sums, box[found.frame[rows]], values * found.score[rows, None])
        views[doubted] += 2
        score, (low, high) = sums[:, -1] / views, config.doubtful_scores
        doubted = np.flatnonzero((score > low) & (score < high))
    mean = sums / sums[:, -1:].clip(1e-9)
    body = np.column_stack([mean[:, 4:6] * zoom, np.arctan2(mean[:, 7], mean[:, 6]) / 2])
    return replace(
        first,
        centre=(corners + TILE / 2 + mean[:, :2]) * zoom,
        size=(mean[:, 2:4] * zoom).astype(np.float32),
        score=score.astype(np.float32),
        body=body.astype(np.float32),
    )


def _views_of(expected: Detections, found: Detections, turns: Integers) -> tuple[Integers, Floats]:
    """In each turned tile, the best row of `found` that is the box `expected` at its middle, turned back.

    The values are the offset from the middle, the size, the length and width, cos 2θ, sin 2θ and 1.
    """
    assert found.body is not None
    # A quarter turn of the tile takes x + iy to -i (x + iy), about its middle.
    apart = ((found.centre - TILE / 2) @ [1, 1j] * 1j**turns).view(float).reshape(-1, 2)
    size = np.where(turns[:, None] % 2, found.size[:, ::-1], found.size)
    axis = 2 * found.body[:, 2] + np.pi * turns
    is_same = (np.abs(apart) < expected.size / 4 + 2).all(1) & (found.label == expected.label)
    is_same &= np.abs(np.log(size.max(1) / expected.size.max(1))) < np.log(2)
    rows = np.flatnonzero(is_same)[np.argsort(-found.score[is_same], kind="stable")]
    rows = rows[np.unique(found.frame[rows], return_index=True)[1]]
    values = apart, size, found.body[:, :2], np.cos(axis), np.sin(axis), np.ones(len(found))
    return rows, np.column_stack(values)[rows]
