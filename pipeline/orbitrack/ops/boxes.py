"""Intersection over union (IoU) and non-maximum suppression (NMS)."""

from dataclasses import dataclass, replace

import numpy as np

from orbitrack.ops.affine import transform
from orbitrack.types import Detections, Floats


def box_iou(centre: Floats, size: Floats, other_centre: Floats, other_size: Floats) -> Floats:
    """Intersection over union of boxes, row by row."""
    shared = np.minimum((size + other_size) / 2 - abs(centre - other_centre), np.minimum(size, other_size))
    area = shared.clip(0).prod(axis=1)
    ratio: Floats = area / (size.prod(axis=1) + other_size.prod(axis=1) - area + 1e-9)
    return ratio


def warped(found: Detections, matrices: Floats) -> Detections:
    """Boxes under one map, or one per box. A box stays upright, and is scaled as the map scales areas."""
    centre, offset, body = transform(matrices, found.centre), found.offset, found.body
    zoom = np.sqrt(np.abs(np.linalg.det(matrices[..., :2, :2])))[..., None]
    if offset is not None:
        offset = (transform(matrices, found.centre + offset) - centre).astype(np.float32)
    if body is not None:
        ahead = transform(matrices, found.centre + np.column_stack([np.cos(body[:, 2]), np.sin(body[:, 2])]))
        body = np.column_stack([body[:, :2] * zoom, np.arctan2(*(ahead - centre).T[::-1])]).astype(np.float32)
    return replace(
        found, centre=centre, size=(found.size * zoom).astype(np.float32), offset=offset, body=body
    )


@dataclass(frozen=True)
class NMSConfig:
    """The thresholds of `nms`. They are in pixels, because they describe a detector's precision."""

    max_iou: float = 1.0
    """For a detector that gives several boxes an object: the IoU above which two are one. 1 turns it off."""
    padding: float = 0.0
    """Added to each side for that IoU, since two boxes of a car barely overlap if one is a pixel off."""
    drops_halos: bool = False
    """For a detector of motion, to which a bright car or boat also looks like a faint, large object."""
    large: float = 28.0
    """Frame pixels. A smaller box is too loose around a diagonal truck to claim what else is inside it."""
    min_container_score: float = 0.35


def nms(found: Detections, config: NMSConfig, scale: float = 1.0) -> Detections:
    """Keep one box for each object in each frame. `scale` is the boxes' pixels to one of `config.padding`.

    For two boxes A and B, let d be the distance of B's centre from A's, in units of A's half-sides, and r be
    B's area over A's. Where A's `body` is known, d is measured along and across it, since the upright boxes
    of two ships that lie side by side overlap. In this order:

    1. B is dropped if a kept A scores higher and their padded IoU exceeds `max_iou` (greedy NMS).
    2. With `drops_halos`, a large A is dropped if a small B (r < 1/3) near its centre scores higher.
    3. B is dropped as a duplicate, from another tile or pyramid level, if A scores higher, 1/3 ≤ r ≤ 3 and
       d < 0.4, or d < 0.7 for a large A.
    4. B is dropped as a part of A if it is small and lies inside a large, confident A.
    """
    # SciPy takes 0.2 s to import, and planning a run needs only the config.
    from orbitrack.ops.assignment import near_pairs

    if not len(found):
        return found
    found, padding = found[np.lexsort((*found.centre.T, -found.score))], config.padding * scale
    radii = np.maximum(found.size / 2, 0.5)
    reach = 2**0.5 * (1.1 * radii.max(1) + padding)
    points = np.column_stack([found.centre, found.frame * 4.0 * reach.max()])
    a, b = near_pairs(points, reach, points)
    a, b = a[a != b], b[a != b]

    keep = np.ones(len(found), bool)
    if config.max_iou < 1:
        iou = box_iou(found.centre[a], found.size[a] + padding, found.centre[b], found.size[b] + padding)
        pairs = (a < b) & (iou > config.max_iou)
        for better, worse in sorted(zip(a[pairs].tolist(), b[pairs].tolist(), strict=True)):
            if keep[better]:
                keep[worse] = False

    between, half = found.centre[b] - found.centre[a], radii[a]
    if found.body is not None:
        known = np.isfinite(found.body[a]).all(1)
        (x, y), body = between[known].T, found.body[a[known]]
        cos, sin = np.cos(body[:, 2]), np.sin(body[:, 2])
        between[known], half[known] = (
            np.column_stack([x * cos + y * sin, y * cos - x * sin]),
            body[:, :2].clip(1) / 2,
        )
    apart = np.abs(between) / half
    distance, ratio = np.hypot(*apart.T), radii[b].prod(1) / radii[a].prod(1)
    side, lead = 2 * radii[a].max(1), found.score[a] - found.score[b]
    large = side >= config.large
    nested = large & (ratio < 1 / 3)
    if config.drops_halos:
        keep[a[nested & (side < 3 * config.large) & (lead < 0) & (distance < 0.6) & keep[b]]] = False
    duplicate = (ratio >= 1 / 3) & (ratio <= 3) & (a < b) & (distance < np.where(large, 0.7, 0.4))
    # A box's corners may hold bystanders, but more likely the bow or wing tip if the label is the same.
    inside = (distance < 1) | ((apart.max(1) < 1.1) & (found.label[a] == found.label[b]))
    part = nested & inside & (found.score[a] >= config.min_container_score) & (lead > -0.1)
    keep[b[(duplicate | part) & keep[a]]] = False
    return found[keep]
