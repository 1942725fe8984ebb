"""Joins the two cues within a block: appearance says what and where a craft is, and motion where to look.

One colour frame of the block is examined. Each craft in it is then followed through the block's other frames.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from orbitrack.models.appearance.detector import AppearanceConfig, look
from orbitrack.models.appearance.following import followed, same_objects
from orbitrack.models.appearance.network import NO_DATA, STRIDE, TILE, AppearanceNetwork
from orbitrack.models.appearance.proposals import LEVELS, Cues
from orbitrack.ops.affine import corners, grown, scaling, translation
from orbitrack.ops.boxes import warped
from orbitrack.preprocess.colour import colour_bytes
from orbitrack.preprocess.masks import prepare
from orbitrack.preprocess.stabilise import RegisteredBlock
from orbitrack.trackers.craft import is_surveyed
from orbitrack.types import Detections, Floats, Footage, Frame, Window

MIN_CUE_SCORE, MIN_CUE_SHARE = 0.35, 0.25
"""Motion calls for a look if it finds craft with this score in this share of a block's frames."""
CUE_REACH_M = 80.0
"""How far a hull may lie from the box of its motion, which often holds the wake."""
SURE_SCORE = 0.6
OPEN_WATER = 0.9
"""The probability of water from which a hull outweighs motion's word that it is a vehicle."""
LONGEST_VEHICLE_M = 28.0


def fuse(
    network: AppearanceNetwork,
    config: AppearanceConfig,
    motion: Detections,
    block: RegisteredBlock,
    footage: Footage,
    metres: float,
) -> tuple[Detections, Detections]:
    """The boxes of motion with their labels corrected, and the craft, in the clip's pixels of `metres`."""
    clip, labels = block.clip, network.config.labels
    is_craft = np.isin(motion.label, [labels.index("ship"), labels.index("aircraft")])
    is_small = motion.size.max(1) * metres < LONGEST_VEHICLE_M
    cues = motion[is_craft & (motion.score > MIN_CUE_SCORE)]
    surveyed = is_surveyed(clip.frames, clip.frame_count) or bool(block.camera.shots().any())
    craft, afloat = Detections.none(), np.zeros(len(motion), bool)
    has_cue = len(np.unique(cues.frame)) >= MIN_CUE_SHARE * len(clip.frames)
    if (surveyed or has_cue) and block.camera.usable.any():
        frame = _best_frame(block, None if surveyed else cues.frame)
        image, to_image = _colour_image(footage, block, frame, metres)
        zoom, cues = np.sqrt(abs(np.linalg.det(to_image))), warped(cues, to_image)
        near = Cues(cues.centre, cues.size.max(1) / 2, CUE_REACH_M / metres * zoom)
        seen = look(network, image, config, None if surveyed else near)
        afloat = seen.water_at(warped(motion, to_image).centre) > 0.5
        found = warped(seen.craft, np.linalg.inv(to_image))
        # A truck on a quay looks like a ship at its berth, but it moves as a vehicle.
        own, mover = same_objects(found, motion, frame)
        is_truck = (found.label[own] == labels.index("ship")) & (~is_craft | (is_small & ~afloat))[mover]
        is_truck &= seen.water_at(seen.craft.centre[own]) < OPEN_WATER
        craft = followed(
            found[np.delete(np.arange(len(found)), own[is_truck])], motion[is_craft], clip, frame
        )
    # Off the water, a small mover is a vehicle whatever its motion resembles. Large ones are for appearance.
    label = np.where(is_craft, np.where(afloat, labels.index("ship"), labels.index("vehicle")), motion.label)
    # An aircraft that motion is sure of stands, since ground behind it may hide its shape.
    is_sure = (motion.score > SURE_SCORE) & (motion.label == labels.index("aircraft"))
    label = np.where(is_sure, motion.label, label).astype(np.int32)
    return replace(motion, label=label)[~is_craft | is_sure | is_small], craft


def _best_frame(block: RegisteredBlock, cued: Sequence[int] | NDArray[np.integer] | None) -> int:
    """Of the frames that show about the most ground, the one nearest the middle of the block or the cues."""
    frames, camera = np.array(block.clip.frames), block.camera
    shown = camera.usable * (1 if camera.clear is None else camera.clear)
    good = frames[shown >= 0.9 * shown.max()]
    return int(good[np.abs(good - np.median(frames if cued is None else np.unique(cued))).argmin()])


def _colour_image(
    footage: Footage, block: RegisteredBlock, frame: int, metres: float
) -> tuple[NDArray[np.uint8], Floats]:
    """The part of a frame that the clip covers, and the map to its pixels from the clip's."""
    to_frame = block.to_frames[frame - block.clip.frames.start]
    # Fine frames are halved for as long as a pixel stays within about a metre.
    cell = np.sqrt(abs(np.linalg.det(to_frame)))
    shrink = 2 ** int(max(np.log2(cell / metres) + 0.25, 0))
    # On a grid that every level shares, the result doesn't depend on the unit's window.
    step, covered = shrink * 2 ** (LEVELS - 1) * TILE // 8, corners(block.clip.core, to_frame)
    low, high = np.floor(covered.min(0) / step).astype(int), np.ceil(covered.max(0) / step).astype(int)
    window = grown(
        Window(*(low * step).tolist(), *((high - low) * step).tolist()),
        0,
        Window(0, 0, footage.width, footage.height),
    )
    image = _with_nodata_marked(next(footage.read_colour([frame], window)))
    if shrink > 1 and min(image.shape[:2]) >= shrink:
        image = np.asarray(
            cv2.resize(image, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA), np.uint8
        )
        return image, scaling(1 / shrink) @ translation(-window.left, -window.top) @ to_frame
    return image, translation(-window.left, -window.top) @ to_frame


def _with_nodata_marked(frame: Frame) -> NDArray[np.uint8]:
    """In bytes. A black border would pass for water, and a roof beside it for a moored ship."""
    image, valid = colour_bytes(frame), prepare(Frame(frame.pixels[..., 1], frame.valid), 1).valid
    if valid is None:
        return image
    # A sliver is too narrow for that, and marking it would cover real pixels too.
    wide = cv2.morphologyEx(~valid, cv2.MORPH_OPEN, np.ones((2 * STRIDE + 1,) * 2, np.uint8))
    return np.where(wide[..., None], np.array(NO_DATA, np.uint8), image)
