"""The real clips as other sensors and other days would deliver them.

python -m benchmarks.sensors [--model WEIGHTS] [CASE ...]
"""

import io
from dataclasses import replace
from functools import cache

import av
import cv2
import numpy as np

from benchmarks.clips import CLIPS, chosen_cases, print_row, real_clip, tracks_of
from orbitrack.evaluation.measures import evaluate
from orbitrack.ops.affine import index_map, scaling, transform, translation
from orbitrack.simulation.paint import smooth_field

# A case takes frames and their reference, and gives the frames to track and the reference that fits them.


def moved(frames, reference, matrices, size=None):
    """Each frame through its own affine map. Points that leave the view leave the reference."""
    size = size or frames.shape[:0:-1]
    matrices = np.broadcast_to(matrices, (len(frames), 3, 3))
    pairs = zip(frames, matrices, strict=True)
    warped = np.stack([cv2.warpAffine(f, index_map(m), size, flags=cv2.INTER_CUBIC) for f, m in pairs])
    centre = transform(matrices[reference.frame], reference.centre)
    inset = np.minimum(centre, size - centre).min(1)
    # As at the original edges, a half-seen vehicle is undecided.
    return warped, replace(reference, centre=centre, score=reference.score * (inset > 8))[inset > -4]


def turn_about_middle(frames, degrees):
    middle, (cos, sin) = np.array(frames.shape[:0:-1]) / 2, (f(np.radians(degrees)) for f in (np.cos, np.sin))
    return translation(*middle) @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ translation(*-middle)


def quarter_turn(frames, reference):
    _, height, width = frames.shape
    return moved(frames, reference, np.array([[0, -1, height], [1, 0, 0], [0, 0, 1.0]]), (height, width))


def mirrored(frames, reference):
    return moved(frames, reference, np.array([[-1, 0, frames.shape[2]], [0, 1, 0], [0, 0, 1.0]]))


def twelve_bit(frames, reference):
    return frames.astype(np.uint16) * 14 + 300, reference


def unstabilised(frames, reference):
    jumps = np.random.default_rng(0).uniform(-4, 4, (len(frames), 2))
    matrices = [translation(*jump) @ turn_about_middle(frames, 0.015 * n) for n, jump in enumerate(jumps)]
    return moved(frames, reference, np.array(matrices))


def flicker(frames, reference):
    gain, bias = np.random.default_rng(0).uniform((0.8, -10), (1.2, 10), (len(frames), 2)).T
    return np.stack(
        [cv2.addWeighted(f, g, f, 0, b) for f, g, b in zip(frames, gain, bias, strict=True)]
    ), reference


def through_h264(frames, crf):
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", 10, {"crf": str(crf), "preset": "veryfast"})
        stream.height, stream.width = frames.shape[1:]
        for frame in [*(av.VideoFrame.from_ndarray(image, "gray") for image in frames), None]:
            container.mux(stream.encode(frame))
    file.seek(0)
    with av.open(file, "r") as container:
        return np.stack([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])


def nodata_border(frames, reference):
    _, height, width = frames.shape
    return moved(frames, reference, translation(70, 45), (width + 120, height + 100))


def every(step):
    def case(frames, reference):
        kept = reference[reference.frame % step == 0]
        return frames[::step], replace(kept, frame=kept.frame // step)

    return case


def thirty_fps(frames, reference):
    """Two blended frames go between each pair. Only the original frames are scored."""
    steps = range(3 * len(frames) - 2)
    blends = [(frames[n // 3], 1 - n % 3 / 3, frames[-(-n // 3)], n % 3 / 3, 0) for n in steps]
    return np.stack([cv2.addWeighted(*blend) for blend in blends]), replace(
        reference, frame=3 * reference.frame
    )


def half_metre(frames, reference):
    """Scored at 10 px, the same distance on the ground."""
    return moved(frames, reference, scaling(2), tuple(2 * side for side in frames.shape[:0:-1]))


def cloud(frames, reference):
    count, height, width = frames.shape
    cover = 0.6 * np.clip(smooth_field(np.random.default_rng(0), height, width + 2 * count, 70) / 2, 0, 1)
    veiled = [frame + cover[:, 2 * n : 2 * n + width] * (240.0 - frame) for n, frame in enumerate(frames)]
    return np.array(veiled, np.uint8), reference


def parallax(frames, reference):
    """High ground, here a smooth random relief, slides by up to 4 px over a hundred frames."""
    count, height, width = frames.shape
    relief = np.clip(smooth_field(np.random.default_rng(0), height, width, 50) - 0.5, 0, 1) * 0.04
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    leant = [cv2.remap(f, x - relief * (n - count / 2), y, cv2.INTER_CUBIC) for n, f in enumerate(frames)]
    columns, rows = reference.centre.astype(int).clip(0, (width - 1, height - 1)).T
    slide = relief[rows, columns] * (reference.frame - count / 2)
    return np.stack(leant), replace(reference, centre=reference.centre + slide[:, None] * (1, 0))


def long_drift(frames, reference):
    """A view a third as wide as the clip pans across it: two of its own widths."""
    count, height, width = frames.shape
    matrices = [translation(-left, 0) for left in np.linspace(0, width * 2 / 3, count)]
    return moved(frames, reference, np.array(matrices), (width // 3, height))


def watermarked(frames, reference):
    """Faint lettering all over a view that drifts by a third of a pixel a frame."""
    count, height, width = frames.shape
    matrices = [translation(-0.3 * n, -0.15 * n) for n in range(count)]
    frames, reference = moved(frames, reference, np.array(matrices), (width - 52, height - 28))
    ink = np.zeros(frames.shape[1:], np.uint8)
    for y in range(40, height, 90):
        cv2.putText(ink, "SAMPLE - NOT FOR SALE   " * 4, (5, y), 0, 1, 255, 2, cv2.LINE_AA)
    opacity = ink * np.float32(0.25 / 255)
    return np.stack([(f + opacity * (255 - f)).round().astype(np.uint8) for f in frames]), reference


def dusk(frames, reference):
    """A sixth of the light, in bytes, with a sensor's noise."""
    noise = 1.5 * np.random.default_rng(0).standard_normal(frames.shape, np.float32)
    return (frames / np.float32(6) + 3 + noise).round().clip(0, 255).astype(np.uint8), reference


def blank_and_repeated(frames, reference):
    frames = frames.copy()
    frames[16], frames[45], frames[70] = 0, 255, frames[69]
    return frames, reference


CASES = {
    "as-delivered": lambda frames, reference: (frames, reference),
    "quarter-turn": quarter_turn,
    "turned-30": lambda frames, reference: moved(frames, reference, turn_about_middle(frames, 30)),
    "mirrored": mirrored,
    "12-bit": twelve_bit,
    "unstabilised": unstabilised,
    "flicker": flicker,
    "dusk": dusk,
    "h264": lambda frames, reference: (through_h264(frames, crf=23), reference),
    "nodata-border": nodata_border,
    "every-2nd": every(2),
    "every-3rd": every(3),
    "30-fps": thirty_fps,
    "half-metre": half_metre,
    "cloud": cloud,
    "parallax": parallax,
    "long-drift": long_drift,
    "watermark": watermarked,
    "blank-and-repeated": blank_and_repeated,
}


@cache
def score(case: str, clip: str, model: str):
    frames, reference = CASES[case](*real_clip(clip))
    gsd = {"gsd": 0.5} if case == "half-metre" else {}
    tracks = tracks_of(frames, model, **gsd)
    if case == "30-fps":
        tracks = tracks[tracks.frame % 3 == 0]
    return evaluate(reference, tracks, "centre:10" if gsd else "centre:5")


if __name__ == "__main__":
    names, model = chosen_cases(__doc__, CASES)
    for name in names:
        print_row(name, [score(name, clip, model) for clip in CLIPS])
