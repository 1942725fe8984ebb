"""Follows the craft of one frame through the other frames of its block.

Template matching costs next to nothing and is precise to a fraction of a pixel. But a thin airframe's
template is mostly ground, which holds it back, and a faint hull's is mostly waves. Motion leads those.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from orbitrack.ops.affine import grown, lengths
from orbitrack.ops.assignment import greedy_match, near_pairs
from orbitrack.ops.boxes import box_iou
from orbitrack.preprocess.clips import Clip
from orbitrack.types import Detections, Floats, Integers, Window

NEAR, FAR = 3, 24
"""Clip pixels around a craft's predicted place in which it is sought, at first and if that fails."""
GOOD_NCC, MIN_NCC = 0.75, 0.55
MIN_IOU = 0.3
"""From which a box of motion is the same object as a craft, or as a box of the frame before."""
MOST_FRAMES = 0.75
"""The share of a block through which something must be followed, for its path to be trusted."""


def followed(found: Detections, motion: Detections, clip: Clip, frame: int) -> Detections:
    """A tracklet for each box of `frame`, with a row for every frame that it can be followed into."""
    if not len(found):
        return found
    first = clip.numbers.index(clip.frames.start)
    images, key = clip.images[first : first + len(clip.frames)].cpu().numpy(), frame - clip.frames.start
    motion = replace(motion, frame=motion.frame - clip.frames.start)
    paths = [_template_path(images, key, *box) for box in zip(found.centre, found.size, strict=True)]
    for own, mover in zip(*same_objects(found, motion, key), strict=True):
        paths[own] = _better(paths[own], _motion_path(motion, mover, len(images)), key, len(images))
    row, table = np.repeat(np.arange(len(paths)), [len(path) for path in paths]), np.concatenate(paths)
    # The same number for this craft whichever unit finds it.
    x, y = (found.centre + clip.origin).astype(np.int64).T
    tracklet = (frame + 1 << 36) + (y % 2**18 << 18) + x % 2**18
    return replace(
        found[row],
        frame=(table[:, 0] + clip.frames.start).astype(np.int32),
        centre=found.centre[row] + table[:, 1:],
        tracklet=tracklet[row],
    )


def same_objects(found: Detections, motion: Detections, frame: int) -> tuple[Integers, Integers]:
    """Rows of `found`, and for each the row of `motion` that boxes the same object in `frame`."""
    rows = np.flatnonzero(motion.frame == frame)
    own, other = near_pairs(found.centre, found.size.max(1) / 2, motion.centre[rows])
    other = rows[other]
    iou = box_iou(found.centre[own], found.size[own], motion.centre[other], motion.size[other])
    order = np.argsort(-iou, kind="stable")[: np.count_nonzero(iou > MIN_IOU)]
    pairs = order[greedy_match(own[order], other[order])]
    return own[pairs], other[pairs]


def _better(template: Floats, motion: Floats, key: int, count: int) -> Floats:
    """The template's path, unless it is lost, held back or led astray. A row is a frame and a shift."""
    if len(motion) < max(min(MOST_FRAMES * count, len(template) + 1), 2):
        return template
    velocity, scatter = _line(motion)
    if lengths(velocity) * count < NEAR:
        return template
    if len(template) >= max(MOST_FRAMES * count, 2):
        own_velocity, own_scatter = _line(template)
        # The box of a wake lags behind its ship, so the template may well be the faster.
        if own_velocity @ velocity > velocity @ velocity / 2 and own_scatter < max(scatter, 1):
            return template
    return np.column_stack([motion[:, 0], np.outer(motion[:, 0] - key, velocity)])


def _line(path: Floats) -> tuple[Floats, float]:
    """The velocity that fits a path best, and the path's mean distance from that line."""
    velocity, start = np.polyfit(path[:, 0], path[:, 1:], 1)
    return velocity, float(lengths(start + path[:, :1] * velocity - path[:, 1:]).mean())


def _motion_path(motion: Detections, start: int, count: int) -> Floats:
    """The boxes of motion that overlap each other from frame to frame, going both ways from row `start`."""
    key, size, rows = int(motion.frame[start]), motion.size[[start]], [start]
    for order in range(key + 1, count), range(key - 1, -1, -1):
        last = start
        for index in order:
            near = np.flatnonzero(motion.frame == index)
            iou = box_iou(motion.centre[[last]], size, motion.centre[near], motion.size[near])
            if iou.max(initial=0) > MIN_IOU:
                rows.append(last := near[iou.argmax()])
    return np.column_stack([motion.frame[rows], motion.centre[rows] - motion.centre[start]])


def _template_path(images: NDArray[np.uint8], key: int, centre: Floats, size: Floats) -> Floats:
    low, high = np.floor(centre - size / 2).astype(int), np.ceil(centre + size / 2).astype(int)
    box = grown(Window(*low.tolist(), *(high - low).tolist()), 1, Window(0, 0, *images.shape[:0:-1]))
    box, rows = _with_data(images, box), list[tuple[float, ...]]([(key, 0, 0)])
    if min(box[2:]) >= 3:
        for order in range(key + 1, len(images)), range(key - 1, -1, -1):
            rows += [(index, *shift) for index, shift in _shifts(images, box, key, order)]
    return np.array(rows)


def _with_data(images: NDArray[np.uint8], box: Window) -> Window:
    """The part of a box that the frame's edge never crosses. A template would follow that edge."""
    has_data = images[:, *box.slices] > 0
    # A frame that shows none of it is simply not matched.
    missing = ~np.asarray(has_data[has_data.any((1, 2))].all(0))
    left, top = box[:2]
    while missing.size and (missing[[0, -1]].any() or missing[:, [0, -1]].any()):
        side = np.argmax([edge.mean() for edge in (missing[0], missing[:, 0], missing[-1], missing[:, -1])])
        missing = (missing[1:], missing[:, 1:], missing[:-1], missing[:, :-1])[side]
        left, top = left + int(side == 1), top + int(side == 0)
    return Window(left, top, *missing.shape[::-1])


def _shifts(
    images: NDArray[np.uint8], box: Window, key: int, order: Iterable[int]
) -> Iterator[tuple[int, Floats]]:
    """How far a box of `images[key]` has moved in each other image, going away from the key."""
    template, last = images[key][box.slices], key
    shift: Floats = np.zeros(2)
    for index in order:
        velocity = shift / (last - key) if last != key else 0
        predicted = shift + velocity * (index - last)
        ncc, found = _match(images[index], template, box, predicted, NEAR)
        if ncc < GOOD_NCC and abs(index - last) <= 2:
            wider = _match(images[index], template, box, predicted, FAR)
            # Further off there may be a twin, such as the next aircraft in a row, so it must match well.
            ncc, found = wider if wider[0] > max(GOOD_NCC, ncc + 0.1) else (ncc, found)
        if ncc > MIN_NCC:
            shift, last = found, index
            yield index, shift


def _match(
    image: NDArray[np.uint8], template: NDArray[np.uint8], box: Window, shift: Floats, radius: int
) -> tuple[float, Floats]:
    """The best normalised cross-correlation within `radius` of the shifted box, and the shift to it."""
    moved = box._replace(left=box.left + round(shift[0]), top=box.top + round(shift[1]))
    area = grown(moved, radius, Window(0, 0, image.shape[1], image.shape[0]))
    if area.width < box.width + 2 or area.height < box.height + 2:
        return 0.0, shift
    scores = cv2.matchTemplate(image[area.slices], template, cv2.TM_CCOEFF_NORMED)
    _, best, _, (x, y) = cv2.minMaxLoc(scores)
    if not (0 < x < scores.shape[1] - 1 and 0 < y < scores.shape[0] - 1):
        return 0.0, shift
    # The top of the parabola through the peak and its two neighbours, along each axis.
    before, after = scores[[y, y - 1], [x - 1, x]], scores[[y, y + 1], [x + 1, x]]
    fraction = (after - before) / (4 * best - 2 * (before + after) + 1e-9)
    return best, fraction + np.array([area.left + x - box.left, area.top + y - box.top])
