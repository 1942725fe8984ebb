"""Orbitrack's registration beside OpenCV's feature and flow methods: error, and CPU time a frame.

python -m benchmarks.registration
"""

import time
from itertools import pairwise

import cv2
import numpy as np

from benchmarks.clips import DATA
from orbitrack.ops.affine import corners, lengths, translation
from orbitrack.preprocess.blocks import blocks_covering
from orbitrack.preprocess.masks import prepare
from orbitrack.preprocess.regions import Regions
from orbitrack.preprocess.registration import Registrar, Resolution
from orbitrack.preprocess.shots import align_block
from orbitrack.simulation.conditions import Conditions
from orbitrack.simulation.scene import simulate
from orbitrack.types import CameraMotion, Frame, Window


def grey_frames(folder):
    return np.stack([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted(folder.iterdir())])


def fitted(points, earlier):
    """The affine map that most pairs of OpenCV's points agree on, or else the identity."""
    matrix = cv2.estimateAffine2D(points, earlier, ransacReprojThreshold=1.0)[0] if len(points) > 3 else None
    return (
        np.eye(3)
        if matrix is None
        else translation(0.5, 0.5) @ np.vstack([matrix, [0, 0, 1]]) @ translation(-0.5, -0.5)
    )


def feature_maps(frames):
    """From each frame to the one before, by SIFT and RANSAC."""
    sift, maps = cv2.SIFT.create(2000, contrastThreshold=0.01, enable_precise_upscale=True), []
    for (old, known), (new, sought) in pairwise(sift.detectAndCompute(frame, None) for frame in frames):
        pairs = [a for a, b in cv2.BFMatcher().knnMatch(sought, known, k=2) if a.distance < 0.75 * b.distance]
        maps.append(
            fitted(
                np.array([new[a.queryIdx].pt for a in pairs]), np.array([old[a.trainIdx].pt for a in pairs])
            )
        )
    return np.array(maps)


def flow_maps(frames):
    """From each frame to the one before, by pyramidal Lucas-Kanade on corners renewed once a block."""
    maps = []
    for number, (earlier, frame) in enumerate(pairwise(frames)):
        if number % 32 == 0:
            points = cv2.goodFeaturesToTrack(earlier, 100, 0.01, len(frame) / 20)
        found, is_found, _ = cv2.calcOpticalFlowPyrLK(earlier, frame, points, None)
        maps.append(fitted(found[is_found > 0], points[is_found > 0]))
        points = found
    return np.array(maps)


def own_maps(prepared, resolution):
    """From each frame to the one before. This also evens out exposure, and finds cloud."""
    regions, parts = Regions(*prepared[0].pixels.shape[::-1]), []
    for block in blocks_covering(range(len(prepared)), len(prepared)):
        frames = {number: prepared[number] for number in range(max(block.start - 1, 0), block.stop)}
        parts += [shot.camera for shot in align_block(Registrar(frames, regions, resolution), block)]
    return CameraMotion.join(parts).to_previous[1:]


def disagreement(maps, others, shape):
    """For each pair of maps, how far apart they put the corners of the frame's middle half, on average."""
    height, width = shape[-2:]
    middle = Window(width // 4, height // 4, width // 2, height // 2)
    return lengths(corners(middle, maps) - corners(middle, others)).mean(-1)


SCENES = {
    "town, 1024 px": (1024, Conditions(drift=0.5)),
    "shaking town": (256, Conditions(jitter=4, spin=3e-4)),
    "flicker and cloud": (256, Conditions(flicker=0.08, cloud=1.0, drift=0.5)),
    "harbour with ships": (256, Conditions("harbour", waves=10, traffic=2, drift=0.5)),
}

if __name__ == "__main__":
    cv2.setNumThreads(1)
    print("Simulated: pixels off after 64 frames, and ms a frame")
    for name, (side, conditions) in SCENES.items():
        scene = simulate(1, side, side, 64, conditions)
        frames = np.stack([scene.image(number) for number in range(64)])
        prepared = [prepare(Frame(frame), 2) for frame in frames]
        own_maps(prepared[:2], Resolution(2, 1))  # Loads the compiled kernels.
        print(f"{name:22}", end="")
        for method, inputs in (
            (own_maps, (prepared, Resolution(2, 1))),
            (flow_maps, [frames]),
            (feature_maps, [frames]),
        ):
            began = time.process_time()
            total = np.linalg.multi_dot(list(method(*inputs)))
            spent, truth = (
                time.process_time() - began,
                np.linalg.solve(scene.to_ground[0], scene.to_ground[-1]),
            )
            print(
                f"{method.__name__:>14}{disagreement(total, truth, frames.shape):6.2f}{spent / 0.064:8.2f}",
                end="",
            )
        print(flush=True)
    print("Aerial: the median and the worst distance from the feature match of consecutive frames, in pixels")
    for folder in sorted((DATA / "aerial").iterdir()):
        frames = grey_frames(folder)
        maps = own_maps([prepare(Frame(frame), 4) for frame in frames], Resolution(4, 0.5))
        off = disagreement(maps, feature_maps(frames), frames.shape)
        print(f"{folder.name:22}{np.median(off):6.2f}{off.max():6.2f}")
