"""Says how far a scene's results can be trusted, and why, from the footage and the tracks alone."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from orbitrack.ops.spool import track_batches
from orbitrack.preprocess.config import QUALITY as CONFIG
from orbitrack.preprocess.symptoms import Symptoms, known_mean, measure_symptoms
from orbitrack.types import CameraMotion, Detections, Floats, Sampling, Tracks

Quality = Literal["good", "doubtful", "unusable"]


class Assessment(NamedTuple):
    quality: Quality
    notes: tuple[str, ...]


_Finding = tuple[Quality, str]
_SYMPTOM_NOTES = {
    "noise": "the frames are noisy or unsteady beside the ground's contrast, so faint vehicles may be missed",
    "blur": "the frames are blurred, or coarser than the stated resolution, so small vehicles may be missed",
    "haze": "cloud, shadow or uneven light passed over {:.0%} of the view",
    "unlinked": "many boxes joined no track, so vehicles may be missed or false",
    "broken": "many tracks start or end inside the view, so objects are lost, hidden or counted twice",
    "faint": "few vehicles are seen clearly, so others may be missed",
}


def assess(
    camera: CameraMotion,
    tracks: Tracks,
    labels: Sequence[str],
    sampling: Sampling,
    *,
    mean_speed_mps: Floats,
    extent: tuple[int, int],
    located: float | None = None,
    detections: Detections | None = None,
    usual_scores: bool = False,
) -> Assessment:
    """A scene's quality, which is that of its worst finding, and a note for each finding.

    Args:
        camera: The whole scene's camera motion.
        tracks: Its tracks.
        labels: The names that the tracks' labels index.
        sampling: Its frame rate and resolution, as far as the input states them.
        mean_speed_mps: The mean of the speeds along each track, NaN where none is known.
        extent: The frames' width and height.
        located: The share of the rows that have a longitude and latitude. None if none should have.
        detections: The boxes from which the tracks were made, if they are at hand.
        usual_scores: Whether the scores are on the default model's scale.
    """
    symptoms = measure_symptoms(
        camera, tracks, labels, sampling, extent=extent, detections=detections, usual_scores=usual_scores
    )
    findings = [
        *_view(camera),
        *_registration(camera, located),
        *_sampling(len(camera), sampling),
        *_image(camera, symptoms.doubling),
        *_unusual(symptoms),
        *_speeds(tracks, labels, mean_speed_mps),
    ]
    worst: Quality = max((quality for quality, _ in findings), key=get_args(Quality).index, default="good")
    return Assessment(worst, tuple(note for _, note in findings))


def _view(camera: CameraMotion) -> Iterator[_Finding]:
    """Blank frames and cloud. A border of nodata is no fault."""
    blank = camera.usable == 0
    if blank.all():
        yield "unusable", "every frame is blank"
        return
    clear = np.ones(len(camera)) if camera.clear is None else camera.clear
    clear_share = float(np.average(clear, weights=camera.usable))
    seen = clear_share * (1 - blank.mean())
    quality: Quality = (
        "unusable" if seen < CONFIG.unusable_seen else "doubtful" if seen < CONFIG.doubtful_seen else "good"
    )
    if blank.any():
        yield quality, f"{blank.sum()} of {len(camera)} frames are blank"
    if clear_share < 0.97:
        caveat = ", unless that is wide white roofs" if clear_share > 0.9 and clear.min() > 0.8 else ""
        yield quality, f"cloud, glare or spoilt frames hid {1 - clear_share:.0%} of the ground{caveat}"


def _registration(camera: CameraMotion, located: float | None) -> Iterator[_Finding]:
    shown = camera.usable * (1 if camera.clear is None else camera.clear) > 0
    adrift = shown & np.isnan(camera.residual)
    if len(camera) > 1 and adrift.any():
        yield (
            "doubtful" if adrift.sum() > 0.1 * shown.sum() else "good",
            f"no fixed ground was found in {adrift.sum()} of {len(camera)} frames, "
            "so the camera's motion there is unknown",
        )
    if camera.cut is not None and len(cuts := np.flatnonzero(camera.cut)):
        listed = ", ".join(map(str, cuts[:5])) + (" and later" if len(cuts) > 5 else "")
        yield "doubtful", f"the view cuts to other ground at frame {listed}, and tracks end there"
    if located is not None and located < 0.95:
        yield (
            "doubtful",
            f"{1 - located:.0%} of the positions are null, "
            "because their frames can't be tied to a georeferenced one",
        )


def _image(camera: CameraMotion, doubling: float) -> Iterator[_Finding]:
    """Faults that take vehicles away or add some, and may leave no symptom in the rest."""
    if (saturated := known_mean(camera.saturated)) > CONFIG.max_saturated:
        yield (
            "doubtful",
            f"{saturated:.0%} of the view is overexposed or pure black, so vehicles there are missed",
        )
    if (overlay := known_mean(camera.overlay)) > CONFIG.max_overlay / 8:
        quality: Quality = "doubtful" if overlay > CONFIG.max_overlay else "good"
        yield quality, f"a watermark, logo or clock covers {overlay:.0%} of the view"
    if camera.noise is not None and len(noise := camera.noise[np.isfinite(camera.noise)]):
        repeated = (noise < 0.05 * np.quantile(noise, 0.95)).mean()
        if repeated > CONFIG.max_repeated:
            yield (
                "doubtful",
                f"{repeated:.0%} of the frames only repeat the one before, which makes motion jerky",
            )
    if doubling > CONFIG.max_doubling:
        yield "doubtful", "many tracks have a twin at the same offset, so the image may be doubled"


def _unusual(symptoms: Symptoms) -> Iterator[_Finding]:
    """Each strong symptom. If mild ones together make the scene doubtful, the chief of those."""
    excesses, least = symptoms.excesses(), CONFIG.max_distance
    quality: Quality = "good"
    if symptoms.distance() > CONFIG.max_distance:
        quality, least = "doubtful", min(least, 0.7 * max(excesses.values()))
    for name in sorted(excesses, key=excesses.__getitem__, reverse=True):
        if excesses[name] >= least:
            yield quality, _SYMPTOM_NOTES[name].format(symptoms.values[name])


def _sampling(frame_count: int, sampling: Sampling) -> Iterator[_Finding]:
    if frame_count < CONFIG.min_frames:
        yield "good", "the scene is too short to find moving vehicles"
    elif sampling.fps and sampling.fps < CONFIG.min_fps:
        yield "doubtful", f"at {sampling.fps:.3g} frames a second, faint and fast vehicles are missed"


def _speeds(tracks: Tracks, labels: Sequence[str], mean_speed_mps: Floats) -> Iterator[_Finding]:
    label = np.concatenate([p.label[np.diff(p.track_id, prepend=-1) != 0] for p in track_batches(tracks)])
    known = np.isfinite(mean_speed_mps)
    for name, top in CONFIG.top_speeds_mps:
        speeds = mean_speed_mps[known & np.isin(label, np.flatnonzero(np.equal(labels, name)))]
        if (speeds > top).sum() > CONFIG.max_speeding * len(speeds):
            yield (
                "doubtful",
                f"{(speeds > top).sum()} of {len(speeds)} {name} tracks exceed {top * 3.6:.0f} km/h, "
                "which is implausible: check the frame rate and the resolution",
            )
