"""Tells a breaking wave from a small boat, which looks much the same to a detector of motion."""

import numpy as np

from orbitrack.ops.affine import within
from orbitrack.types import Flags, Floats, Tracks, Window

MAX_SECONDS = 10.0
"""A whitecap lasts less."""
MAX_SCORE = 0.6
"""The mean over a track's detections. A plain boat scores more."""
MARGIN = 16
"""Pixels from the frame's edge within which a track may have entered or left the view."""


def are_foam(tracks: Tracks, ship: int, seconds: Floats, frame: Window) -> Flags:
    """The rows of faint ships that appear from nothing and soon vanish again. `seconds` are each frame's.

    The tracks are whole, and each is in order of frame.
    """
    _, first, counts = np.unique(tracks.track_id, return_index=True, return_counts=True)
    start, end = tracks[first], tracks[first + counts - 1]
    is_inside = within(frame, start.centre, -MARGIN) & within(frame, end.centre, -MARGIN)
    begins, ends = seconds[start.frame], seconds[end.frame]
    is_brief = (begins > seconds[0] + 1) & (ends < seconds[-1] - 1) & (ends - begins < MAX_SECONDS)
    excess = np.add.reduceat((tracks.score - MAX_SCORE) * ~tracks.interpolated, first)
    return np.repeat((start.label == ship) & is_inside & is_brief & (excess < 0), counts)
