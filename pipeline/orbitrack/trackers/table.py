"""The trackers' working table: detections in stabilised coordinates, each with the track it is given to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from orbitrack.ops.affine import lengths, transform
from orbitrack.types import Columns, Detections, Flags, Floats, Integers

# A spatial key packs the frame, a band of rows and x into one integer, so that a binary search finds the
# detections near a point. Positions beyond REACH share keys, which costs time and nothing else.
REACH = 2.0**19
BAND_HEIGHT = 32
X_STEPS = 64
X_BITS, BAND_BITS = 26, 15


def spatial_keys(frame: Integers, centre: Floats) -> Integers:
    """Integers that sort detections by frame, then by band of rows, then by x."""
    x, y = (np.clip(centre, -REACH, REACH - 1) + REACH).T
    band = frame.astype(np.int64) << BAND_BITS | (y / BAND_HEIGHT).astype(np.int64)
    keys: Integers = band << X_BITS | (x * X_STEPS).astype(np.int64)
    return keys


def count_by_frame(frame: Integers, frame_count: int) -> Integers:
    """The detections in each frame, counted in chunks because `bincount` copies its input to 64 bits."""
    counts = np.zeros(frame_count, np.int64)
    for start in range(0, len(frame), 2**22):
        counts += np.bincount(frame[start : start + 2**22], minlength=frame_count)
    return counts


def ranges(starts: Integers, counts: Integers) -> Integers:
    """The numbers of several ranges, one range after another."""
    return np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)


def unit_vectors(vectors: Floats) -> Floats:
    """Unit vectors; along x where a vector is zero."""
    norms = lengths(vectors)[:, None]
    return np.where(norms > 0, vectors / np.maximum(norms, 1e-12), (1.0, 0.0))


def along_across(vectors: Floats, heading: Floats) -> tuple[Floats, Floats]:
    """The parts of each vector along and across a unit heading."""
    (x, y), (cos, sin) = vectors.T, heading.T
    return x * cos + y * sin, y * cos - x * sin


@dataclass(frozen=True)
class DetectionTable(Columns):
    """Sorted by spatial key until it is `grouped`, and from then on by track and frame, with ids from 0."""

    track: Integers
    frame: Integers
    time: Floats  # In nominal frame intervals, the unit of every velocity.
    centre: Floats
    size: Floats
    score: Floats
    label: Integers
    velocity: Floats  # The detector's own estimate (NaN without one) until a tracker has a better one.
    appearance: Floats | None = None
    body: Floats | None = None  # Length, width and axis, in the frame's own pixels.
    source: Integers | None = None  # A number by which overlapping windows know the same detection.
    path_gain: Floats | None = None  # What the detection added to its tracklet's log-likelihood ratio.
    masked: Integers | None = None  # How many of the misses just before it were beside another detection.

    @classmethod
    def stabilised(cls, found: Detections, to_first: Floats, times: Floats) -> Self:
        """The finite detections, moved by each frame's map in `to_first`."""
        centre = transform(to_first[found.frame], found.centre.astype(float))
        velocity = np.full(centre.shape, np.nan)
        if found.offset is not None:
            interval = np.diff(times, prepend=times[:1] - 1).clip(1e-3)[found.frame, None]
            velocity = -np.einsum("nij,nj->ni", to_first[:, :2, :2][found.frame], found.offset) / interval
        points = cls(
            np.zeros(len(found), np.int64),
            found.frame.astype(np.int64),
            times[found.frame],
            centre,
            found.size.astype(np.float32).clip(0.1),
            found.score.astype(np.float32),
            found.label.astype(np.int32),
            velocity,
            found.appearance,
            found.body,
        )
        finite = np.isfinite(centre[:, 0] + centre[:, 1] + points.sqrt_area + points.score)
        return (points if finite.all() else points[finite]).by_key()

    def __getitem__(self, rows: Integers | Flags | slice) -> Self:
        # `take` gathers rows of pairs several times faster than indexing does.
        if isinstance(rows, slice):
            return super().__getitem__(rows)
        chosen = np.flatnonzero(rows) if rows.dtype == bool else rows
        return type(self)(**{name: column.take(chosen, axis=0) for name, column in self.columns().items()})

    def by_key(self) -> Self:
        """Sorted by spatial key, and where keys tie by the other columns, so that input order never shows."""
        keys = spatial_keys(self.frame, self.centre)
        order = np.argsort(keys)
        ties = np.flatnonzero(np.diff(keys[order]) == 0)
        tied = np.union1d(ties, ties + 1)
        rows = order[tied]
        rest = np.column_stack(list(self[rows].columns().values())).T
        order[tied] = rows[np.lexsort((*rest, keys[rows]))]
        return self[order]

    def grouped(self, track: Integers) -> Self:
        """The rows given to these tracks, less those whose track is negative.

        Where a track is given two rows of one frame, it keeps the one with the higher score.
        """
        rows = np.flatnonzero(track >= 0)
        keys = track[rows] * (self.frame.max(initial=0) + 1) + self.frame[rows]
        order = np.argsort(keys, kind="stable")
        rows, keys = rows[order], keys[order]
        distinct = np.diff(keys, prepend=-1) > 0
        if not distinct.all():
            repeated = np.flatnonzero(~distinct | ~np.roll(distinct, -1))
            rows[repeated] = rows[repeated][np.lexsort((-self.score[rows[repeated]], keys[repeated]))]
            rows = rows[distinct]
        return replace(self[rows], track=np.cumsum(np.diff(track[rows], prepend=-1) > 0) - 1)

    def select_tracks(self, tracks: Flags) -> Self:
        """The rows of the flagged tracks, which are renumbered."""
        if tracks.all():
            return self
        kept = self[tracks[self.track]]
        return replace(kept, track=(np.cumsum(tracks) - 1)[kept.track])

    @cached_property
    def sqrt_area(self) -> Floats:
        """The side of a square of each box's area."""
        return np.sqrt(self.size[:, 0] * self.size[:, 1])

    @cached_property
    def counts(self) -> Integers:
        return np.bincount(self.track)

    @cached_property
    def last(self) -> Integers:
        """The last row of each track."""
        return np.cumsum(self.counts) - 1

    @cached_property
    def first(self) -> Integers:
        return self.last - self.counts + 1

    @cached_property
    def duration(self) -> Floats:
        return self.time[self.last] - self.time[self.first] + 1

    def mean(self, column: NDArray[Any]) -> Floats:
        """A column's mean over each track."""
        means: Floats = (np.add.reduceat(column, self.first, dtype=float).T / self.counts).T
        return means

    def extent(self, path: Floats) -> Floats:
        """For each track, the diagonal of the upright box around its rows of `path`."""
        return lengths(np.maximum.reduceat(path, self.first) - np.minimum.reduceat(path, self.first))

    def every_frame(self, stride: int = 1) -> tuple[Integers, Integers]:
        """For every `stride`th frame of each track, detected or not: its latest row so far, and the frame."""
        until = np.roll(self.frame, -1)
        until[self.last] = self.frame[self.last] + 1
        step = -(-self.frame // stride)
        repeats = -(-until // stride) - step
        return np.repeat(np.arange(len(self)), repeats), ranges(step, repeats) * stride
