"""The thresholds of preprocessing. Lengths that concern the ground are in metres, and the rest in pixels."""

import math
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class RegistrationConfig:
    patches: int = 100
    """The most that one keyframe supplies."""
    patch_side: int = 10
    """In samples."""
    min_patches: int = 6
    """Inliers that a fit needs."""
    inlier_ncc: float = 0.75
    """The normalised cross-correlation (NCC) above which a patch can be an inlier."""
    steady_share: float = 0.8
    """A patch is steady if it is an inlier in this share of frames. A fit must hold this share of those."""
    min_lever: float = 0.07
    """Inliers must spread over about this share of the frame to be trusted to turn or stretch it."""
    perspective_gain: float = 0.7
    """A homography replaces an affine map if it cuts the median residual to this share."""
    max_failures: int = 3
    """Consecutive frames without a fit that end a chain."""
    max_baseline: int = 16
    """Frames over which a keyframe's patches must hold together to count as ground."""
    min_lifetime: int = 12
    """Frames in which they must be found, unless they hold most of the view."""
    wave_edginess: float = 3.6
    """The edginess (see `TemplatePatches.texture`) under which texture may be waves."""
    dense_edginess: float = 8.0
    """The edginess under which texture has no plain water in it."""
    max_motions: int = 4
    """Rigid motions that are tried in search of land."""
    widest_ship_m: float = 55.0
    """Rigid texture that fits in two strips of this width may be ships, and is not taken for ground."""
    least_drift: float = 3.0
    """Pixels that a view must move for its motion not to be an overlay's."""
    overlay_ncc: float = 0.55
    """The NCC that a patch of an overlay keeps, although the ground between its strokes has moved."""
    overlaid_share: float = 0.1
    """If more of a keyframe's patches stay put while the view moves, they lie on an overlay."""
    max_segments: int = 4
    """The latest separate segments to which a new one is matched."""
    max_extrapolation_error: float = 1.5
    """In pixels, of the camera's path back to a spoilt first frame."""
    region_side: int = 640
    """Of each of the regions that stand for a huge frame."""


REGISTRATION = RegistrationConfig()


@dataclass(frozen=True)
class CloudConfig:
    """Brightness is in grey levels of 255."""

    white: float = 235.0
    """The brightness of thick cloud."""
    whiteout: float = 190.0
    """A wide area of one brightness above this is cloud or glare, whatever is drawn over it."""
    opacity: float = 0.55
    """How far from the ground's brightness toward `white` a place must be to count as hidden."""
    contrast: float = 0.25
    """The most contrast that it may keep, as a share of that of the best-textured ground."""
    sharpness: float = 0.45
    """Cloud is softer than this: the spacing for which a frame was smoothed, over an edge's width."""
    least_clear: float = 0.04
    """A frame that is not registered, and has less of its view clear, is left out."""
    haze: float = 4.0
    """An uneven change of brightness that is worth removing."""
    least_hazy: float = 0.02
    """Haze is removed from a shot if it covers this share of its frames."""
    least_transmission: float = 0.33
    """Cloud that lets less through becomes nodata, as what is left of the ground is mostly noise."""
    steep_rim: float = 0.5
    """Where the opacity changes by more within five clip pixels, changes are damped."""
    narrowest_m: float = 50.0
    """Anything narrower may be a white ship or roof."""
    usual_ground: tuple[float, float] = (120.0, 12.0)
    """The brightness and contrast that stand for the ground's where none is in view."""


CLOUD = CloudConfig()


@dataclass(frozen=True)
class OverlayConfig:
    """Brightness is in grey levels of 255."""

    least_travel: float = 4.0
    """Pixels that the view must move for an overlay to be told from the ground, or to pass for a mover."""
    samples: int = 15
    iterations: int = 4
    faintest: float = 10.0
    """The least opacity, in 255ths, that is taken for ink."""
    reach: float = 16.0
    """Clip pixels around plain ink in which fainter ink is removed too."""
    opaque: float = 0.6
    """Ink of a higher opacity is masked, and thinner ink is removed."""
    changing: float = 70.0
    """The interquartile range of the opacity over time, in 255ths, above which ink is masked."""


OVERLAY = OverlayConfig()


@dataclass(frozen=True)
class QualityConfig:
    unusable_seen: float = 0.05
    """A scene in which a smaller share of the ground was seen is unusable."""
    doubtful_seen: float = 0.93
    min_frames: int = 5
    """Fewer show no motion."""
    min_fps: float = 4.0
    max_saturated: float = 0.085
    max_overlay: float = 0.04
    """These two are limits on a scene's means of the columns of `CameraMotion` with the same names."""
    max_repeated: float = 0.25
    """The share of frames that only repeat the one before."""
    max_doubling: float = 0.25
    """The share of the objects that are one of a pair, where all the pairs have the same offset."""
    twin_reach_m: int = 30
    """The longest such offset."""
    max_distance: float = 2.8
    """Of a scene's symptoms from `BASELINES`, in standard deviations."""
    max_image_excess: float = 2.3
    """The most that one symptom of the image adds to that, where the tracks can show whether it did harm."""
    crowded_m: float = 12.0
    """An object is crowded if another is this near."""
    sparse_traffic: float = 10.0
    """Objects per square kilometre that are added to those tracked, since clutter comes with area too."""
    rim_frames: int = 8
    """Frames at each end of a scene in which unlinked boxes are not counted."""
    top_speeds_mps: tuple[tuple[str, float], ...] = (("vehicle", 42.0), ("ship", 24.0), ("aircraft", 340.0))
    """Speeds that few objects of each label exceed."""
    max_speeding: float = 0.15
    """The share of a label's tracks that may exceed its top speed."""


QUALITY = QualityConfig()


class Baseline(NamedTuple):
    """How a symptom is distributed in video that tracks well: normally, as log(value + `shift`)."""

    shift: float
    """About the least value that matters. It is chosen, and the rest is fitted."""
    mean: float
    slope: float
    """What full crowding adds to the mean, since neighbours hide and confuse each other."""
    deviation: float

    def excess(self, value: float, crowding: float) -> float:
        return max(0, (math.log(value + self.shift) - self.mean - self.slope * crowding) / self.deviation)


# Written by `python -m benchmarks.symptoms --write`.
BASELINES = {
    "noise": Baseline(shift=0.005, mean=-3.9112, slope=0.0, deviation=0.2205),
    "blur": Baseline(shift=1.0, mean=0.5255, slope=0.0, deviation=0.0428),
    "haze": Baseline(shift=0.05, mean=-2.9081, slope=0.0, deviation=0.2892),
    "unlinked": Baseline(shift=0.05, mean=-2.0409, slope=0.0283, deviation=0.3965),
    "broken": Baseline(shift=0.005, mean=-4.9858, slope=0.3608, deviation=0.3013),
    "faint": Baseline(shift=1.0, mean=0.2094, slope=0.028, deviation=0.027),
}
