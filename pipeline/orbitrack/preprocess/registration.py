"""Registration: which frames show the same ground, and how they lie against one another.

A chain starts at a keyframe of good quality, whose patches are followed outward in time. It counts only if
those patches behave like ground. Where they fade, under cloud or with a changing view, a later frame takes
over as keyframe. Frames that no chain reaches start chains of their own, and chains are then matched to one
another. So a bad frame costs only itself.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from orbitrack.ops.affine import corners, lengths, transform, translation
from orbitrack.preprocess.blocks import nearest
from orbitrack.preprocess.config import REGISTRATION as CONFIG
from orbitrack.preprocess.ground import RigidMotion, cells_held, fills_view, outgrows_ships
from orbitrack.preprocess.masks import PreparedFrame, steadiest_edges
from orbitrack.preprocess.patches import Fit, TemplatePatches
from orbitrack.preprocess.radiometry import Survey
from orbitrack.preprocess.regions import Regions
from orbitrack.preprocess.search import Overview
from orbitrack.types import Flags, Floats, Window


class Resolution(NamedTuple):
    cell: float
    """The spacing, in pixels, for which the frames were smoothed."""
    gsd: float
    """Metres per pixel."""


@dataclass(eq=False)
class Chain:
    """Frames that are registered to one keyframe, directly or through others."""

    key: int
    to_frames: dict[int, Floats]
    """From the keyframe's pixels to each frame's."""
    residuals: dict[int, float] = field(default_factory=dict)
    """Empty if the maps are guesses, as on open sea."""
    ground: tuple[float, float] | None = None
    """The range of the ground's values in the keyframe."""
    blur: float = np.nan
    is_overlaid: bool = False
    """Whether many of the keyframe's patches stayed put while the view moved."""

    def extend(self, to_other: Floats, other: "Chain") -> None:
        """Take in a chain to whose keyframe `to_other` leads."""
        for number in sorted(other.to_frames.keys() - self.to_frames.keys()):
            self.to_frames[number] = other.to_frames[number] @ to_other
            self.residuals[number] = other.residuals[number]


class Registrar:
    """Registers some frames of one scene, given by number. Blank frames are passed over."""

    def __init__(
        self,
        frames: Mapping[int, PreparedFrame],
        regions: Regions,
        resolution: Resolution,
        survey: Callable[[int], Survey] | None = None,
    ) -> None:
        """`survey` gives each frame's, if those are already made."""
        self.regions, self.resolution = regions, resolution
        self.surveys = {
            number: survey(number) if survey else Survey.of(frames[number]) for number in sorted(frames)
        }
        self.shown = [number for number, survey in self.surveys.items() if not survey.is_blank]
        self.frames, self._frames = frames, dict(frames)
        """As given, and as matched: without whiteouts, on which only an overlay could match."""
        self._open = []
        for number in self.shown:
            if (whiteout := self.surveys[number].whiteout) is not None:
                if whiteout.mean() > 0.93:
                    continue
                size = frames[number].pixels.shape[::-1]
                hidden = cv2.resize(
                    whiteout.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_NEAREST_EXACT
                )
                self._frames[number] = frames[number].without(np.asarray(hidden, np.uint8))
            self._open.append(number)
        self._overviews = {number: Overview(self._frames[number], regions) for number in frames}
        # Small frames get small patches, or too few would fit.
        self._spacing = max(min(resolution.cell, min(regions.width, regions.height) / 64), 1.5)
        self._trusts_edges = False

    def chains(self, block: range) -> list[Chain]:
        """The separate pieces of ground that the frames of `block` show, with every frame that shows them."""
        chains: list[Chain] = []
        free, candidates = self._open, [number for number in self._open if number in block]
        while candidates:
            key = self._best_keyframe(candidates)
            if (chain := self._chain(key, free)) is None:
                candidates = [number for number in candidates if self._deserves_a_try(number, key)]
                continue
            beneath = self._beneath_overlay(chain)
            if beneath and (true_chains := beneath.chains(block)):
                return true_chains
            free, candidates = ([n for n in some if n not in chain.to_frames] for some in (free, candidates))
            for earlier in chains:
                if (
                    to_key := self.match(
                        earlier.key, key, is_drifting=self._travel(chain) > CONFIG.least_drift
                    )
                ) is not None:
                    earlier.extend(to_key, chain)
                    break
            else:
                chains.append(chain)
        return chains

    def match(self, one: int, other: int, *, is_drifting: bool) -> Floats | None:
        """The map from one frame to another, however long after it. None unless they share ground.

        If the camera `is_drifting`, whatever is in the very same place in both is an overlay.
        """
        if (fit := self._match(one, other)) is None:
            return None
        if is_drifting and self._distance(fit.to_frame, np.eye(3)) < 1:
            beneath = None if self._trusts_edges else self._masked(self._frames, [one, other], self.regions)
            return beneath.match(one, other, is_drifting=True) if beneath else None
        beneath = self._beneath_overlay(Chain(one, {one: np.eye(3), other: fit.to_frame}))
        return beneath.match(one, other, is_drifting=is_drifting) if beneath else fit.to_frame

    def _best_keyframe(self, candidates: Sequence[int]) -> int:
        """Of the frames with about the best usual contrast, the one nearest the middle.

        Cloud, glare and blur lower a frame's contrast, and bursts of noise raise it.
        """
        contrast = np.array([self.surveys[number].contrast.mean() for number in candidates])
        usual = np.sort(contrast)[(len(contrast) - 1) * 3 // 4]
        good = np.flatnonzero((contrast >= 0.85 * usual) & (contrast <= 1.2 * usual))
        return candidates[int(good[np.abs(good - len(candidates) // 2).argmin()])]

    def _deserves_a_try(self, number: int, failed: int) -> bool:
        """Whether a frame might show ground although the keyframe `failed` didn't, being unlike it."""
        one, other = self.surveys[number], self.surveys[failed]
        if abs(number - failed) <= min(2, len(self._open) // 4):
            return False
        # A keyframe that resembles neither neighbour was spoilt, and says nothing of the others.
        neighbours = [self.surveys[n] for n in (failed - 1, failed + 1) if n in self.surveys]
        is_alike = 0.85 * other.contrast.mean() <= one.contrast.mean() <= 1.15 * other.contrast.mean()
        return not is_alike or not any(map(other.is_near, neighbours))

    def _patches(self, number: int) -> TemplatePatches | None:
        patches = TemplatePatches(self._frames[number], self.regions, self._spacing, self.resolution.cell)
        return patches if len(patches.points) >= CONFIG.min_patches else None

    def _chain(self, key: int, free: Sequence[int]) -> Chain | None:
        patches, index = self._patches(key), free.index(key)
        if patches is None:
            return None
        directions, priors = (free[index + 1 :], free[:index][::-1]), patches.priors()
        onward = [self._follow(patches, priors, key, numbers) for numbers in directions]
        motion: RigidMotion | None = RigidMotion(patches, key, onward)
        assert motion
        if not motion.is_ground(len(self._open) - 1, self.resolution.gsd, everywhere=True):
            if not any(onward) or (motion := self._find_land(patches, key, directions)) is None:
                return None
            priors = patches.priors(motion.members) + 0.002 * priors * (
                cells_held(patches, motion.members) >= 8
            )
            onward = [self._follow(patches, priors, key, numbers) for numbers in directions]
        chain = Chain(
            key,
            {key: np.eye(3)},
            {key: 0.0},
            patches.value_range(motion.members),
            patches.blur(motion.members),
        )
        for numbers, fits in zip(directions, onward, strict=True):
            self._carry_on(chain, patches, fits, [key, *numbers])
        farthest = max(chain.to_frames, key=lambda number: lengths(chain.to_frames[number][:2, 2]))
        if self._distance(chain.to_frames[farthest], np.eye(3)) > CONFIG.least_drift:
            pinned = (
                patches.agree_with(self._frames[farthest], np.eye(3), CONFIG.overlay_ncc) & patches.is_corner
            )
            chain.is_overlaid = pinned.mean() > CONFIG.overlaid_share
        return chain

    def _find_land(
        self, patches: TemplatePatches, key: int, directions: Sequence[Sequence[int]]
    ) -> RigidMotion | None:
        """Where ships, waves or cloud take up many patches, try each rigid motion in turn."""
        allowed = np.ones(len(patches.points), bool)
        for _ in range(CONFIG.max_motions):
            priors = patches.priors(allowed)
            onward = [
                self._follow(patches, priors, key, some[: CONFIG.max_baseline], rigid=True)
                for some in directions
            ]
            motion = RigidMotion(patches, key, onward)
            if motion.is_ground(len(self._open) - 1, self.resolution.gsd):
                return motion
            tried, allowed = allowed, allowed & ~motion.members
            if (allowed == tried).all() or allowed.sum() < CONFIG.min_patches:
                break
        return None

    def _carry_on(
        self, chain: Chain, patches: TemplatePatches, fits: dict[int, Fit], numbers: list[int]
    ) -> None:
        """Add the fits to the keyframe `numbers[0]`, and go on from the last of them with new keyframes."""
        while fits:
            key, last = numbers[0], next(reversed(fits))
            final = patches.with_perspective(patches.steadied(list(fits.values())))
            fits = dict(zip(fits, final, strict=True))
            link = Chain(
                key, {n: f.to_frame for n, f in fits.items()}, {n: f.residual for n, f in fits.items()}
            )
            chain.extend(chain.to_frames[key], link)
            numbers = numbers[numbers.index(last) :]
            if len(numbers) == 1 or (fresh := self._patches(last)) is None:
                return
            # The new patches must have moved with the ground so far, or the chain could pass to a ship.
            patches, agrees = fresh, np.zeros(len(fresh.points), bool)
            for age in 5, 12:
                earlier = nearest(
                    sorted(chain.to_frames.keys() - {last}), last + (age if last < key else -age)
                )
                back = chain.to_frames[earlier] @ np.linalg.inv(chain.to_frames[last])
                agrees |= patches.agree_with(self._frames[earlier], back)
            if agrees.sum() < CONFIG.min_patches:
                return
            # Where the view is mostly ground, the others may be ground that traffic had hidden.
            priors = patches.priors(agrees) + 0.05 * patches.priors() * (cells_held(patches, agrees) >= 8)
            fits = self._follow(patches, priors, last, numbers[1:])

    def _follow(
        self, patches: TemplatePatches, priors: Floats, key: int, numbers: Sequence[int], rigid: bool = False
    ) -> dict[int, Fit]:
        """Locate frames one after another, going away from the keyframe, until its patches are lost or fade.

        A fit's support is the sum of its inliers' votes. A patch's weight falls while it disagrees.
        """
        fits: dict[int, Fit] = {}
        last, to_last, offsets = key, translation(0, 0), np.zeros_like(patches.points)
        votes, reliability = np.cbrt(priors), np.ones(len(priors))
        usual, peak, failures, faded = 0.6 * votes.sum(), 0.0, 0, 0

        def attempt(guess: Floats, best: Fit | None = None) -> Fit:
            fit = patches.locate(self._frames[number], guess, priors * reliability, offsets, rigid)
            return best if best and votes @ best.inliers > votes @ fit.inliers else fit

        for number in numbers:
            # Over fewer frames, shaking would pass for drift.
            velocity = to_last[:2, 2] / (last - key) if abs(last - key) >= 4 else np.zeros(2)
            fit = attempt(translation(*velocity * (number - last)) @ to_last)
            if votes @ fit.inliers < 0.6 * usual:
                here, there = self._overviews[last], self._overviews[number]
                for step in here.shifts_to(there):
                    if votes @ (fit := attempt(step @ to_last, fit)).inliers >= 0.6 * usual:
                        break
                if votes @ fit.inliers < 0.3 * usual and not rigid and not failures:
                    for step in here.similarities_to(there):
                        fit = attempt(step @ to_last, fit)
                fit = attempt(fit.to_frame, fit)
            is_known = (votes * reliability) @ fit.inliers > 0.1 * usual
            if not (
                is_known
                and self._is_credible(patches, fit, votes * reliability, fits.get(last), last, number)
            ):
                if (failures := failures + 1) == CONFIG.max_failures:
                    break
                continue
            fits[number], last, to_last, failures = fit, number, fit.to_frame, 0
            reliability += 0.3 * (fit.inliers - reliability) * fit.visible
            # A leaning roof is best sought where it last was.
            offsets = fit.found - transform(to_last, patches.points)
            offsets *= ((fit.ncc > CONFIG.inlier_ncc) & (lengths(offsets) < 2 * self._spacing))[:, None]
            usual = float(votes @ fit.inliers)
            peak = max(peak, usual)
            faded = faded + 1 if usual < 0.5 * peak else 0
            if faded == 2 and len(fits) >= 6 and not rigid:
                return dict(list(fits.items())[:-faded])
        return fits

    def _is_credible(
        self, patches: TemplatePatches, fit: Fit, votes: Floats, previous: Fit | None, last: int, number: int
    ) -> bool:
        """Whether enough patches agree, and those that are visible don't mostly show something else."""
        share = 0.3 if previous else 0.2
        if np.count_nonzero(votes * fit.inliers) < CONFIG.min_patches or votes @ fit.inliers < share * (
            votes @ fit.visible
        ):
            return False
        # A watermark matches across a cut too, but in the same place, and a little worse than before.
        if previous and votes @ (previous.ncc - fit.ncc) < 0.03 * votes.sum():
            return True
        if self._distance(fit.to_frame, np.eye(3)) < 1:
            return self.surveys[last].resembles(
                self.surveys[number], self.surveys.get(last - 1 if number > last else last + 1)
            )
        # A watermark that repeats also matches one repeat further on.
        pinned = patches.agree_with(self._frames[number], np.eye(3), CONFIG.overlay_ncc)
        return bool(
            votes @ (fit.inliers & ~pinned)
            > max(0.4 * votes @ fit.inliers, share * votes @ (fit.visible & ~pinned))
        )

    def _distance(self, one: Floats, other: Floats) -> float:
        """How far apart, at most, two maps put the middle half of the frame."""
        width, height = self.regions.width, self.regions.height
        middle = Window(width // 4, height // 4, width // 2, height // 2)
        return float(lengths(corners(middle, one) - corners(middle, other)).max())

    def _travel(self, chain: Chain) -> float:
        """How far the view moves from the first frame of a chain to the last."""
        return self._distance(chain.to_frames[min(chain.to_frames)], chain.to_frames[max(chain.to_frames)])

    def _match(self, one: int, other: int, *, is_trial: bool = False) -> Fit | None:
        """A trial seeks no features, and accepts the scraps of ground that cloud and a mask may leave."""
        if (patches := self._patches(one)) is None:
            return None
        priors, frame = patches.priors(), self._frames[other]
        here, there = self._overviews[one], self._overviews[other]
        for guess in itertools.chain(
            here.shifts_to(there), [np.eye(3)], () if is_trial else here.similarities_to(there)
        ):
            fit = patches.locate(frame, guess, priors)
            # Each pass takes in more patches, where the guess was right in only a part of the view.
            for _ in range(3):
                fit = patches.locate(frame, fit.to_frame, priors)
            if self._is_credible(patches, fit, np.cbrt(priors), None, one, other) and (
                is_trial or self._may_be_ground(patches, fit.inliers)
            ):
                return patches.with_perspective([fit])[0]
        return None

    def _may_be_ground(self, patches: TemplatePatches, inliers: Flags) -> bool:
        firm = inliers.copy()
        firm[inliers] = ~patches.texture(inliers)[1]
        return fills_view(patches, firm, self.resolution.gsd) or outgrows_ships(
            patches, firm, self.resolution.gsd
        )

    def _still_frames(self, chain: Chain) -> list[int]:
        """The frames over which a chain hardly moves: all of them, a long stretch at its keyframe, or none.

        Under a slow drift, a chain may hold to an overlay near its keyframe and to the ground farther off.
        """
        numbers = sorted(chain.to_frames)
        if self._travel(chain) <= CONFIG.least_drift:
            return numbers
        still = [n for n in numbers if self._distance(chain.to_frames[n], np.eye(3)) < CONFIG.least_drift / 2]
        return still if len(still) > CONFIG.max_baseline else []

    def _beneath_overlay(self, chain: Chain) -> "Registrar | None":
        """The same frames with an overlay masked, if the chain has followed that overlay and not the ground.

        Such a chain hardly moves. With the steadiest edges masked, the rest of the view then moves as one.
        An overlay that can outvote the ground lies all over it, so the middle of the view is enough to tell.
        """
        numbers = sorted(chain.to_frames) if chain.is_overlaid else self._still_frames(chain)
        if self._trusts_edges or len(numbers) < 2:
            return None
        spread = sorted({numbers[round(share * (len(numbers) - 1))] for share in (0, 0.3, 0.5, 0.7, 1)})
        # A chain that moves may still have clung to the overlay for its first few frames.
        if chain.is_overlaid:
            return self._masked(self._frames, spread, self.regions)
        height, width = self._frames[chain.key].pixels.shape
        side = round(160 * self._spacing)
        middle = Window(
            max(width - side, 0) // 2, max(height - side, 0) // 2, min(side, width), min(side, height)
        )
        crops = {number: self._frames[number].crop(middle) for number in spread}
        trial = self._masked(crops, spread, Regions(middle.width, middle.height))
        # Between the first frame and the last, the view may drift too far, or cloud may hide what they share.
        half = len(spread) // 2
        pairs = [(spread[i], spread[j]) for i, j in ((0, -1), (0, half), (half, -1), (half - 1, half))]
        for one, other in dict.fromkeys(pairs):
            if one == other or (fit := trial._match(one, other, is_trial=True)) is None:
                continue
            # A patch that is found nowhere, as when cloud has come over it, says nothing either way.
            found = np.count_nonzero(fit.ncc > CONFIG.inlier_ncc)
            if fit.inliers.sum() <= 3 * CONFIG.min_patches:
                continue
            followed = chain.to_frames[other] @ np.linalg.inv(chain.to_frames[one])
            followed = translation(-middle.left, -middle.top) @ followed @ translation(*middle[:2])
            differs = trial._distance(fit.to_frame, followed) > max(0.3, 3 * fit.residual)
            # Relief makes the two differ as well, but an overlay can only hold a chain back.
            lags = trial._distance(followed, np.eye(3)) < trial._distance(fit.to_frame, np.eye(3))
            is_misled = differs and lags and fit.inliers.sum() > 0.5 * found
            return self._masked(self._frames, spread, self.regions) if is_misled else None
        return None

    def _masked(
        self, frames: Mapping[int, PreparedFrame], spread: Sequence[int], regions: Regions
    ) -> "Registrar":
        edges = steadiest_edges([frames[number] for number in spread], self._spacing)
        masked = Registrar(
            {number: frame.without(edges) for number, frame in frames.items()}, regions, self.resolution
        )
        masked._open = [number for number in masked._open if number in self._open]
        masked._trusts_edges, masked._spacing = True, self._spacing
        return masked
