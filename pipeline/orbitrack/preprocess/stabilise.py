"""From footage to stabilised clips, one block of frames at a time."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from orbitrack.errors import SceneError
from orbitrack.ops.affine import corners, grown, scaling, transform, translation
from orbitrack.preprocess.blocks import blocks_covering
from orbitrack.preprocess.clips import Clip, Detector
from orbitrack.preprocess.colour import ColourReader
from orbitrack.preprocess.config import CLOUD, REGISTRATION
from orbitrack.preprocess.haze import remove_haze
from orbitrack.preprocess.overlays import Overlay, samples_for_overlay
from orbitrack.preprocess.prefetch import PrefetchBuffer
from orbitrack.preprocess.registration import Registrar, Resolution
from orbitrack.preprocess.resample import Warp, on_host, placed, resampled
from orbitrack.preprocess.shots import Shot, align_block
from orbitrack.preprocess.tiling import aligned, downsampling
from orbitrack.types import ASSUMED_GSD, CameraMotion, Floats, Footage, Sampling, Window

DRIFT_MARGIN = 192
"""Pixels read around a window, beyond the detector's own margin, for the view to drift into."""


@dataclass(frozen=True)
class RegisteredBlock:
    """One block's stabilised clip, and how it relates to the frames."""

    clip: Clip
    """Not yet cut into tiles."""
    to_frames: Floats
    """(len(clip.frames), 3, 3): from the clip's pixels to each frame's."""
    camera: CameraMotion


def cell_size(detector: Detector, sampling: Sampling | None) -> float:
    """The downsampling factor: frame pixels to a clip pixel."""
    return downsampling(detector.metres_per_pixel, sampling.gsd if sampling else None)


def frames_needed(detector: Detector, block: range, frame_count: int) -> list[int]:
    """The frames to read for a block.

    They include the one before it, which ties it to the previous block, and enough to tell ground from ships.
    """
    first = min(block.start - max(detector.context, 1), block.stop - REGISTRATION.max_baseline - 1)
    near = range(max(0, first), min(frame_count, block.stop + detector.context))
    return sorted({*near, *detector.distant_frames(block, frame_count)})


def register(
    footage: Footage,
    detector: Detector,
    frames: range,
    window: Window | None = None,
    *,
    sampling: Sampling | None = None,
    device: str = "cpu",
) -> Iterator[RegisteredBlock]:
    """Stabilise footage for a detector, one block at a time. A block that holds a cut comes in two parts.

    Args:
        footage: The scene's frames.
        detector: Declares the resolution, margin and context frames that its clips need.
        frames: Every block that overlaps these frames is yielded.
        window: The part of the frame that the clips must cover. None is all of it.
        sampling: The scene's resolution and frame rate, where they are known.
        device: Where the clips are resampled and left.

    Raises:
        SceneError: If the scene has fewer frames than the detector needs.
    """
    count, whole = footage.frame_count, Window(0, 0, footage.width, footage.height)
    if count < detector.min_frames:
        raise SceneError(
            f"too short: the model tells objects from the ground by their motion, which takes "
            f"{detector.min_frames} frames, and the scene has {count}"
        )
    cell = cell_size(detector, sampling)
    read = grown(window or whole, round(2 * detector.margin * cell) + DRIFT_MARGIN, whole)
    needs = {block: frames_needed(detector, block, count) for block in blocks_covering(frames, count)}
    gsd = (
        detector.metres_per_pixel / cell
        if detector.metres_per_pixel and cell > 1
        else sampling and sampling.gsd
    )
    resolution = Resolution(cell, gsd or ASSUMED_GSD)
    with closing(PrefetchBuffer(footage, list(needs.values()), read, cell, device)) as buffer:
        for block, numbers in needs.items():
            buffer.fill()
            shots = align_block(
                Registrar({n: buffer.mosaic(n) for n in numbers}, buffer.regions, resolution, buffer.survey),
                block,
            )
            for shot in shots:
                area, to_key = _grid(shot, whole, read, cell)
                to_read = {n: translation(-read.left, -read.top) @ m for n, m in shot.to_frames.items()}
                warps = {n: Warp(to_read[n] @ to_key, *exposure) for n, exposure in shot.exposures.items()}
                overlay = _find_overlay(shot, buffer, read, cell)
                sources = (buffer.frame(number) for number in warps)
                if overlay:
                    exposure = shot.exposures[shot.key]
                    sources = (
                        placed(overlay.removed(on_host(frame), exposure), device)
                        for frame in map(buffer.frame, warps)
                    )
                # Two blocks of a huge scene don't fit in memory.
                images = None
                rows = {numbers.index(number): warp for number, warp in warps.items()}
                images = resampled(sources, rows, (len(numbers), area.height, area.width), device)
                if shot is shots[-1]:
                    buffer.advance()
                if shot.is_registered and shot.is_hazy:
                    remove_haze(images, list(rows))
                to_sources = {number: to_read[number] @ to_key for number in shot.frames}
                colour = (
                    ColourReader(footage, read, to_sources, area, cell) if detector.reads_colour else None
                )
                yield RegisteredBlock(
                    Clip(
                        images,
                        numbers,
                        shot.frames,
                        Window(0, 0, area.width, area.height),
                        count,
                        area[:2],
                        colour,
                    ),
                    np.array([shot.to_frames[number] @ to_key for number in shot.frames]),
                    replace(
                        shot.camera, overlay=np.full(len(shot.frames), overlay.share if overlay else 0.0)
                    ),
                )


def _find_overlay(shot: Shot, buffer: PrefetchBuffer, read: Window, cell: float) -> Overlay | None:
    if not shot.is_registered:
        return None
    # Moving cloud differs from the ground too, and would pass for ink.
    numbers = [number for number, share in shot.haze.items() if share < 2 * CLOUD.least_hazy]
    maps = np.array([shot.to_frames[number] for number in numbers])
    maps = translation(-read.left, -read.top) @ maps @ translation(read.left, read.top)
    shifts = transform(maps, np.tile([read.width / 2, read.height / 2], (len(maps), 1)))
    rows = samples_for_overlay(shifts, numbers.index(shot.key), min(read.width, read.height) / 4)
    frames = [on_host(buffer.frame(numbers[row])) for row in rows]
    warps = [Warp(maps[row], *shot.exposures[numbers[row]]) for row in rows]
    return Overlay.find(frames, warps, cell) if rows else None


def _grid(shot: Shot, whole: Window, read: Window, cell: float) -> tuple[Window, Floats]:
    """The part of a shot's grid that `read` falls on, and the map from its pixels to the keyframe's.

    The grid is the keyframe's, widened to all that the shot's frames show, and the same for every window.
    """
    to_cells = np.linalg.inv(np.array([shot.to_frames[number] for number in shot.frames]) @ scaling(cell))
    everything, wanted = (corners(part, to_cells).reshape(-1, 2) for part in (whole, read))
    low, high = everything.min(0).round(), everything.max(0).round()
    # A pixel's worth of drift isn't worth another row of work.
    extent = Window(0, 0, *(aligned(max(side - 1, 1)) for side in high - low))
    left, top = (-aligned(-edge) for edge in wanted.min(0) - low)
    right, bottom = map(aligned, wanted.max(0) - low)
    area = grown(Window(left, top, right - left, bottom - top), 0, extent)
    return area, scaling(cell) @ translation(*low + area[:2])
