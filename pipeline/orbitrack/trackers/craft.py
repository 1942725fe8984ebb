"""Tracks ships and aircraft from the tracklets that an appearance model gives for some blocks of a scene.

The model surveys the whole frame in a few blocks, and looks in the others only where something moves. So a
craft at rest has long gaps, and the evidence for a track is its score in the looks, not its length.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from orbitrack.ops.affine import lengths, transform, within
from orbitrack.ops.assignment import linear_assignment, near_pairs
from orbitrack.ops.boxes import warped
from orbitrack.ops.spool import Spool, batches_of_groups, gathered, track_batches
from orbitrack.preprocess.blocks import BLOCK, blocks_covering
from orbitrack.trackers.kalman import VX, VY, X, Y, smooth
from orbitrack.trackers.table import ranges
from orbitrack.types import CameraMotion, Detections, Flags, Floats, Integers, Tracks, Window

VEHICLE = 0
"""The label of a vehicle, in every model that has an appearance network."""
SURVEY_EVERY = 8
"""Blocks between two surveys, at most."""
_EASING = (1.5 * BLOCK) ** -4
"""The process noise at which a Kalman smoother with unit variance averages over about three blocks."""


def is_surveyed(frames: range, frame_count: int) -> bool:
    """Whether the whole view is examined in these frames.

    It is in a scene's first and last blocks, at even steps between them, and in a block that a cut has split.
    """
    block, last = frames.start // BLOCK, (frame_count - 1) // BLOCK
    evenly = np.linspace(0, last, max(2, -(-last // SURVEY_EVERY) + 1)).round()
    return block in evenly or len(frames) < BLOCK


@dataclass(frozen=True)
class CraftConfig:
    """Distances are in the craft's own lengths unless marked, so that they hold at any scale."""

    template_jitter_px: float = 0.3
    process_noise: float = 1e-4
    """The variance that a craft's velocity gains in a frame, in (pixels a frame)²."""
    gate: float = 0.4
    """How far from its predicted place a tracklet may start, and still continue a track."""
    gate_per_travel: float = 0.3
    """The gate widens by this share of the distance that the craft is predicted to cover."""
    max_length_ratio: float = 1.8
    max_age_blocks: int = 4
    """After which a fast craft that was not seen again is given up. One at rest never is."""
    min_travel: float = 0.15
    """A craft is at rest if it covers less than this in all, and less than `min_travel_px` in each look."""
    min_travel_px: float = 3.0
    noticed_travel: float = 0.25
    """In a block. A craft this fast calls for a look in every block."""
    missed_score: float = 0.15
    """What a look counts for that had the craft in clear view and didn't find it."""
    neighbourhood: float = 10.0
    sure_score: float = 0.7
    confidence: tuple[float, float, float, float] = (-3.18, 6.92, 3.36, 1.5)
    """The logit's weights for 1, the mean score, whether it keeps moving, and whether a sure craft of its
    kind and size rests near it. `python -m benchmarks.craft_confidence` fits them."""
    lengths_m: tuple[float, float] = (11, 500)
    """Where the scale is known. Anything shorter is a vehicle, a dinghy or a buoy."""
    min_confidence: float = 0.5
    wake_length: float = 8.0
    wake_spread: float = 0.2
    """The tangent of the half angle of the wake."""


class _End(NamedTuple):
    """The state at one end of a tracklet, or at one end of each of many."""

    centre: Floats
    velocity: Floats
    time: Floats
    length: Floats


class _Tracklet:
    """Boxes in stabilised coordinates and in order of frame, with their path smoothed."""

    def __init__(self, rows: Detections, times: Floats, config: CraftConfig) -> None:
        assert rows.body is not None
        self.time, length = times[rows.frame], rows.body[0, 0]
        variance = np.full(len(rows), config.template_jitter_px**2)
        states = smooth(np.zeros(len(rows), np.int64), self.time, rows.centre, variance, config.process_noise)
        self.rows = replace(rows, centre=states[:, [X, Y]])
        self.travel = float(lengths(self.rows.centre[-1] - self.rows.centre[0]))
        # The velocity of something at rest is all noise, which a long gap would multiply.
        velocity = states[:, [VX, VY]] * (self.travel > config.min_travel_px / 4)
        self.start, self.end = (_End(self.rows.centre[i], velocity[i], self.time[i], length) for i in (0, -1))


def track_craft(
    found: Detections,
    camera: CameraMotion,
    times: Floats,
    frame: Window,
    gsd: float | None,
    config: CraftConfig,
) -> list[Tracks]:
    """One table for each craft, in each frame's own pixels. `times` are in nominal frame intervals."""
    tracks, evidence = candidates(found, camera, times, frame, gsd, config)
    likely = [
        replace(track, confidence=np.full(len(track), confidence))
        for track, confidence in zip(tracks, expit(evidence @ config.confidence), strict=True)
        if confidence >= config.min_confidence
    ]
    return _without_duplicates(likely, camera.to_first())


def _without_duplicates(tracks: list[Tracks], to_first: Floats) -> list[Tracks]:
    """Less each track that mostly shares a body with one that has more score behind it.

    Different looks may box one ship with and without its wake, which gives two tracks.
    """
    if len(tracks) < 2:
        return tracks
    rows = Tracks.join([replace(track, track_id=0 * track.track_id + n) for n, track in enumerate(tracks)])
    rows = rows[rows.frame % (BLOCK // 4) == 0]
    assert rows.body is not None
    places = np.column_stack([rows.centre, rows.frame * rows.body[:, 0].max(initial=0)])
    outer, inner = near_pairs(places, rows.body[:, 0] / 2, places)
    along, across = _along_and_across(rows.centre[inner] - rows.centre[outer], rows.body[outer, 2])
    inside = (along < rows.body[outer, 0] / 2) & (across < rows.body[outer, 1] / 2) & (outer != inner)
    pairs = np.unique(np.sort([outer[inside], inner[inside]], axis=0), axis=1)
    pairs, shared = np.unique(rows.track_id[pairs], axis=1, return_counts=True)
    support = np.array([track.score.sum() for track in tracks])
    passes, rests = np.array(
        [(_travel(track, to_first) > 0.5, not np.any(track.moving)) for track in tracks]
    ).T
    # What passes over or beside a craft at rest is something else.
    shared[(passes[pairs] & rests[pairs[::-1]]).any(0)] = 0
    weaker = np.where(support[pairs[0]] < support[pairs[1]], *pairs)
    dropped = set(weaker[shared > np.bincount(rows.track_id)[weaker] / 2].tolist())
    return [track for index, track in enumerate(tracks) if index not in dropped]


def _travel(track: Tracks, to_first: Floats) -> float:
    """From its first place on the ground to its last, in its own lengths."""
    assert track.body is not None
    start, end = transform(to_first[track.frame[[0, -1]]], track.centre[[0, -1]])
    return float(lengths(end - start) / track.body[0, 0])


def _along_and_across(apart: Floats, axis: Floats) -> tuple[Floats, Floats]:
    cos, sin = np.cos(axis), np.sin(axis)
    return np.abs(apart[:, 0] * cos + apart[:, 1] * sin), np.abs(apart[:, 1] * cos - apart[:, 0] * sin)


def candidates(
    found: Detections,
    camera: CameraMotion,
    times: Floats,
    frame: Window,
    gsd: float | None,
    config: CraftConfig,
) -> tuple[list[Tracks], Floats]:
    """Every possible craft, and for each the four terms that `CraftConfig.confidence` weighs."""
    assert found.tracklet is not None
    to_first, shots = camera.to_first(), camera.shots()
    found = warped(found, to_first[found.frame])[np.lexsort((found.frame, found.tracklet))]
    assert found.tracklet is not None
    edges = np.flatnonzero(np.diff(found.tracklet, prepend=0, append=0))
    looks: dict[tuple[int, int], list[_Tracklet]] = {}
    for start, stop in pairwise(edges):
        first = int(found.frame[start])
        looks.setdefault((shots[first], first // BLOCK), []).append(
            _Tracklet(found[start:stop], times, config)
        )
    chains: dict[int, list[list[_Tracklet]]] = {}
    for (shot, _), tracklets in sorted(looks.items()):
        _extend(chains.setdefault(shot, []), tracklets, config)
    view = _View(camera, times, frame, np.linalg.inv(to_first), shots, gsd)
    finished = list(
        filter(None, (_finished(chain, view, config) for shot in chains.values() for chain in shot))
    )
    if not finished:
        return [], np.empty((0, 4))
    tracks, (score, keeps_moving) = (
        [each[0] for each in finished],
        np.array([each[1:] for each in finished]).T,
    )
    starts = Tracks.join([track[:1] for track in tracks])
    assert starts.body is not None
    assert starts.moving is not None
    places = transform(to_first[starts.frame], starts.centre)
    own, other = near_pairs(places, config.neighbourhood * starts.body[:, 0], places)
    # Craft at rest gather in ports and airports. A hull's lookalike in a field lies alone.
    alike = (own != other) & (starts.label[own] == starts.label[other]) & (score[other] > config.sure_score)
    alike &= np.abs(np.log(starts.body[own, 0] / starts.body[other, 0])) < np.log(config.max_length_ratio)
    # What truly rests matches its template from frame to frame, and a pattern of waves doesn't.
    rests = ~starts.moving & [2 * (~t.interpolated).sum() >= min(len(t), BLOCK) for t in tracks]
    alike &= rests[own] & rests[other]
    has_neighbour = np.isin(np.arange(len(tracks)), own[alike])
    return tracks, np.column_stack([np.ones(len(tracks)), score, keeps_moving, 1.0 * has_neighbour])


def _extend(chains: list[list[_Tracklet]], tracklets: list[_Tracklet], config: CraftConfig) -> None:
    """Add each of one look's tracklets to the chain that predicts it best, or start a chain with it."""
    unmatched = set(range(len(tracklets)))
    if chains:
        ends, starts = [chain[-1].end for chain in chains], [tracklet.start for tracklet in tracklets]
        left, met = (_End(*map(np.array, zip(*side, strict=True))) for side in (ends, starts))
        speed, longest_gap = lengths(left.velocity), met.time.max() - left.time
        is_lost = (longest_gap > config.max_age_blocks * BLOCK) & (speed * BLOCK > left.length / 2)
        reach = left.length + 1.5 * np.maximum(speed, lengths(met.velocity).max()) * longest_gap
        old, new = near_pairs(left.centre, np.where(is_lost, 0, reach), met.centre)
        # At a constant acceleration, the mean of the two velocities covers the gap. But a craft that was at
        # rest may have waited for all but the last block, since its motion would have called for a look.
        gap = met.time[new] - left.time[old]
        waited = (speed[old] == 0) | (lengths(met.velocity[new]) == 0)
        travel = (
            (left.velocity[old] + met.velocity[new]) / 2 * np.where(waited, gap.clip(max=BLOCK), gap)[:, None]
        )
        gate = config.gate * left.length[old] + config.gate_per_travel * lengths(travel)
        cost = lengths(left.centre[old] + travel - met.centre[new]) / gate
        cost += np.square(np.log(left.length[old] / met.length[new]) / np.log(config.max_length_ratio)) / 2
        for pair in linear_assignment(old, new, 1.2 - cost):
            chains[old[pair]].append(tracklets[new[pair]])
            unmatched.remove(new[pair])
    chains += [[tracklets[index]] for index in sorted(unmatched)]


@dataclass(frozen=True)
class _View:
    camera: CameraMotion
    times: Floats
    frame: Window
    from_first: Floats
    shots: Integers
    gsd: float | None

    def shows_whole(self, box: Detections) -> bool:
        """Whether a box in stabilised coordinates lies clear of the edges of its frame."""
        own = warped(box, self.from_first[box.frame])
        return bool(within(self.frame, own.centre + own.size * [[-0.55], [0.55]]).all())

    def clear_looks(self, frames: Integers, is_fast: bool) -> set[int]:
        """The clear blocks that should have found a craft in these frames: all of them, or the surveys."""
        middles, surveyed = self._clear_blocks
        wanted = (is_fast | surveyed) & (middles >= frames[0]) & (middles <= frames[-1])
        return set((middles[wanted] // BLOCK).tolist())

    @cached_property
    def _clear_blocks(self) -> tuple[Integers, Flags]:
        """The middle frame of each block that shows the ground, and whether the block is surveyed."""
        count, clear = len(self.times), self.camera.clear
        shown = self.camera.usable * (1 if clear is None else clear > 0.7)
        blocks = [block for block in blocks_covering(range(count), count) if shown[block].any()]
        middles = np.array([block[len(block) // 2] for block in blocks], int)
        return middles, np.array([is_surveyed(block, count) for block in blocks], bool)


def _finished(chain: list[_Tracklet], view: _View, config: CraftConfig) -> tuple[Tracks, float, bool] | None:
    """The filled-in track, its mean score, and whether several looks saw it move. None if it is no craft."""
    rows, looks = Detections.join([t.rows for t in chain]), Detections.join([t.rows[:1] for t in chain])
    # The box of a craft that the frame's edge cuts is too short, and lies off its centre.
    is_whole = np.array([view.shows_whole(t.rows[len(t.rows) // 2 :][:1]) for t in chain])
    is_whole |= not is_whole.any()
    whole, trusted = looks[is_whole], np.repeat(is_whole, [len(t.rows) for t in chain])
    assert whole.body is not None
    length, times = float(np.median(whole.body[:, 0])), view.times
    if view.gsd and not config.lengths_m[0] <= length * view.gsd <= config.lengths_m[1]:
        return None
    # Looks may disagree by pixels on where a box lies, so some of the travel must have been followed.
    followed, extent = sum(tracklet.travel for tracklet in chain), lengths(np.ptp(rows.centre, axis=0))
    is_clear = max(tracklet.travel for tracklet in chain) > config.min_travel_px
    least = max(config.min_travel * length, config.min_travel_px)
    moves = bool(is_clear or (followed > config.min_travel_px / 2 and extent > least))

    frames: Integers = np.flatnonzero(view.shots == view.shots[rows.frame[0]])
    if moves:
        frames, centre = _moving_path(chain, rows, trusted, frames, times, config.noticed_travel * length)
    else:
        centre = np.tile(np.median(rows.centre[trusted], axis=0), (len(frames), 1))
    seen = np.flatnonzero(within(view.frame, transform(view.from_first[frames], centre)))
    if not len(seen):
        return None
    frames, centre = frames[seen[0] : seen[-1] + 1], centre[seen[0] : seen[-1] + 1]

    is_fast = followed / len(rows) * BLOCK > config.noticed_travel * length
    missed = len(view.clear_looks(frames, is_fast) - set(looks.frame // BLOCK))
    score = (looks.score.sum() + missed * config.missed_score) / (len(looks) + missed)

    source = np.searchsorted(rows.frame, frames).clip(max=len(rows) - 1)
    filled = rows.frame[source] != frames
    size, axis = _shape(list(compress(chain, is_whole)), whole, times[frames], moves)
    body = np.column_stack([np.tile(np.median(whole.body[:, :2], axis=0), (len(frames), 1)), axis])
    label = np.full(len(frames), np.bincount(looks.label, looks.score).argmax(), np.int32)
    scores = np.where(filled, 0, rows.score[source])
    own = warped(
        Detections(frames.astype(np.int32), centre, size, scores, label, body=body), view.from_first[frames]
    )
    ones = np.ones(len(frames), np.int32)
    track = Tracks(ones, own.frame, own.centre, own.size, own.score, label, filled, own.body)
    # In one look, drifting cloud or a leaning roof moves too.
    return replace(track, moving=np.full(len(frames), moves)), float(score), moves and len(looks) > 1


def _moving_path(
    chain: list[_Tracklet], rows: Detections, trusted: Flags, frames: Integers, times: Floats, noticed: float
) -> tuple[Integers, Floats]:
    """The frames of a mover, and its centre in each.

    Where two tracklets meet, their boxes differ by a pixel or two, which would pass for a swerve. So the
    followed steps are added up, and that path is then eased onto the `trusted` boxes over several blocks.
    """
    time, steps = times[rows.frame], np.diff(rows.centre, axis=0, prepend=rows.centre[:1])
    for (before, after), row in zip(pairwise(chain), np.cumsum([len(t.time) for t in chain]), strict=False):
        if (gap := after.start.time - before.end.time) < BLOCK:
            steps[row] = (before.end.velocity + after.start.velocity) / 2 * gap
    path, variance = np.cumsum(steps, axis=0), np.where(trusted, 1, 1e4)
    known = (
        path + smooth(np.zeros(len(rows), np.int64), time, rows.centre - path, variance, _EASING)[:, [X, Y]]
    )
    # Motion would have called for a look in any further block, unless the craft is too slow to be noticed.
    start, end = chain[0].start, chain[-1].end
    before_start, after_end = (
        BLOCK if lengths(e.velocity) * BLOCK > noticed else len(times) for e in (start, end)
    )
    frames = frames[(frames >= rows.frame[0] - before_start) & (frames <= rows.frame[-1] + after_end)]
    at = times[frames, None]
    centre = np.column_stack([np.interp(at[:, 0], time, axis) for axis in known.T])
    return frames, centre + (at - time[0]).clip(max=0) * start.velocity + (at - time[-1]).clip(
        min=0
    ) * end.velocity


def _shape(chain: list[_Tracklet], looks: Detections, at: Floats, moves: bool) -> tuple[Floats, Floats]:
    """The box's size and the body's axis at these times. Only a mover can turn."""
    assert looks.body is not None
    values = np.column_stack([looks.size, np.cos(2 * looks.body[:, 2]), np.sin(2 * looks.body[:, 2])])
    if moves:
        # Further looks weigh nothing, and would make the cost grow as the square of the scene's length.
        times = np.array([t.time.mean() for t in chain])
        near = np.searchsorted(times, at)[:, None] + np.arange(-6, 6)
        exists, near = (near >= 0) & (near < len(times)), near.clip(0, len(times) - 1)
        squared = np.square(at[:, None] - times[near])
        weights = (
            exists * looks.score[near] * np.exp((squared.min(1, keepdims=True) - squared) / (2 * BLOCK**2))
        )
        mean = np.einsum("fl,flv->fv", weights, values[near]) / weights.sum(1, keepdims=True)
    else:
        mean = np.tile(np.average(values, axis=0, weights=looks.score), (len(at), 1))
    return mean[:, :2].astype(np.float32), np.arctan2(mean[:, 3], mean[:, 2]) / 2


def merged(motion: Tracks, craft: list[Tracks], camera: CameraMotion, config: CraftConfig) -> Tracks:
    """Both kinds of track in one table, less the tracks of motion that are a craft's parts or its wake."""
    if not craft:
        return motion
    to_first = camera.to_first()
    firsts, counts, is_claimed = map(
        np.concatenate,
        zip(*(_claimed_tracks(part, craft, to_first, config) for part in track_batches(motion)), strict=True),
    )
    offsets, kept = np.cumsum(counts) - counts, np.flatnonzero(~is_claimed)
    # Ids count in order of first frame. Here the tracks of motion come first, and then the craft.
    order = np.argsort(np.r_[firsts[kept], [track.frame[0] for track in craft]], kind="stable")
    new_id = (np.argsort(order) + 1).astype(np.int32)
    spool, sizes = Spool[Tracks](), np.r_[counts[kept], [len(track) for track in craft]]
    for batch in batches_of_groups(sizes[order]):
        chosen = np.sort(order[batch])
        own = kept[chosen[chosen < len(kept)]]
        moved = gathered(motion, ranges(offsets[own], counts[own]))
        rows = Tracks.join([moved, *(craft[index] for index in chosen[len(own) :] - len(kept))])
        track_id = np.repeat(new_id[chosen], sizes[chosen])
        spool.append(replace(rows, track_id=track_id)[np.argsort(track_id, kind="stable")])
    return spool.finish()


def _claimed_tracks(
    motion: Tracks, craft: list[Tracks], to_first: Floats, config: CraftConfig
) -> tuple[Integers, Integers, Flags]:
    """For each track of motion: its first frame, its count of rows, and whether craft claim most of them."""
    starts = np.flatnonzero(np.diff(motion.track_id, prepend=0))
    counts, firsts = np.diff(starts, append=len(motion)), motion.frame[starts]
    places = transform(to_first[motion.frame], motion.centre)
    low, high = np.minimum.reduceat(places, starts), np.maximum.reduceat(places, starts)
    travel, claimed = lengths(high - low), np.zeros(len(motion), bool)
    for track in craft:
        assert track.body is not None
        assert track.moving is not None
        # Only the tracks that come within reach of it are examined, and only while it is in view.
        length, moves = track.body[:, :2].max(), track.moving[0] and len(track) > 1
        begin, end = np.maximum(firsts, track.frame[0]), np.minimum(firsts + counts, track.frame[-1] + 1)
        near = np.flatnonzero((begin < end) & (moves | (travel < length / 2)))
        if not len(near):
            continue
        path = transform(to_first[track.frame], track.centre)
        reach = length * (1 + moves * config.wake_length * (1 + config.wake_spread))
        near = near[((low[near] < path.max(0) + reach) & (high[near] > path.min(0) - reach)).all(1)]
        rows = ranges((starts + begin - firsts)[near], (end - begin)[near])
        own_travel = np.repeat(travel[near], (end - begin)[near])
        claimed[rows] |= _claims(track, to_first[track.frame], motion[rows], places[rows], own_travel, config)
    return firsts, counts, np.add.reduceat(claimed, starts, dtype=int) > counts / 2


def _claims(
    track: Tracks, to_first: Floats, others: Tracks, places: Floats, travel: Floats, config: CraftConfig
) -> Flags:
    """Which rows of other tracks lie on a craft, or in the wake of one that moves.

    `places` are their stabilised centres, and `travel` how far each one's whole track goes.
    """
    assert track.body is not None
    assert track.moving is not None
    own, row = transform(to_first, track.centre), others.frame - track.frame[0]
    apart, (length, width, axis) = places - own[row], track.body[row].T
    along, across = _along_and_across(apart, axis)
    on_body: Flags = (along < 0.65 * length) & (across < 0.5 * width + 0.15 * length)
    if not track.moving[0] or len(own) < 2:
        # What passes over or beside a craft at rest is something else.
        return np.asarray(on_body & (travel < length / 2))
    course = own[np.minimum(row + 8, len(own) - 1)] - own[np.maximum(row - 8, 0)]
    astern = -(apart * course).sum(1) / (lengths(course) + 1e-9)
    aside = np.sqrt((lengths(apart) ** 2 - astern**2).clip(0))
    is_ship = width < 0.6 * length
    # The wake's arms may reach a shore, so a vehicle counts as foam only right astern.
    spread = config.wake_spread * (others.label != VEHICLE)
    in_wake: Flags = (
        is_ship & (astern > 0) & (astern < config.wake_length * length) & (aside < width + spread * astern)
    )
    return on_body | in_wake
