"""The default model: a joint detector and tracker that reads motion, and an HB-YOLO that reads shapes."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from orbitrack.errors import UsageError
from orbitrack.models.appearance.detector import AppearanceConfig
from orbitrack.models.appearance.fusion import fuse
from orbitrack.models.appearance.network import AppearanceNetwork
from orbitrack.models.base import Architecture, Config, Model, Network, Task
from orbitrack.models.cards import METRES_PER_PIXEL, low_rate_sampling
from orbitrack.models.dense import SIMULATED_TILING
from orbitrack.models.jdt.low_rate import LowRateConfig, TrackBeforeDetect
from orbitrack.models.jdt.motion import CONTEXT, LEVELS, MIN_FRAMES, PyramidLevel
from orbitrack.models.jdt.network import SparseCenterNet, SparseNetwork
from orbitrack.ops.assignment import near_pairs
from orbitrack.ops.boxes import NMSConfig
from orbitrack.ops.tensors import all_to_host
from orbitrack.preprocess.clips import Clip
from orbitrack.preprocess.resample import shrink
from orbitrack.preprocess.stabilise import RegisteredBlock
from orbitrack.types import Detections, Footage, Sampling, Window

CRAFT = "ship", "aircraft"
SURE_SCORE, MIN_SURE_BOXES = 0.4, 24
MAX_LEAP = 4.0
"""Metres a frame. If a fifth of the vehicles go further, which is 144 km/h at 10 fps, the rate is low."""
MIN_ALIGNMENT = 0.6
"""Of those leaps. Sparkle and radiation hits seem to leap too, but they follow no road."""
TOWN_SPEED = 9.0
"""Metres per second that such a leap is taken for. It is low because the fine level understates long leaps,
and because a rate that is guessed too low only widens the search."""


class JDT(Model):
    options = frozenset({"teacher", "fine_rounds", "coarse_rounds", "only", "land", "backbone", "negatives"})
    # Sparse batches all differ in size, and oneDNN would keep a gigabyte of kernels that it never reuses.
    environment: ClassVar = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}
    context, margin = CONTEXT, 128
    metres_per_pixel: float = METRES_PER_PIXEL
    nms = NMSConfig(drops_halos=True)
    min_score = 0.22
    """Low, because a tracker can tell a faint car from noise by its path."""

    appearance_config = AppearanceConfig()

    def __init__(
        self,
        levels: Mapping[str, PyramidLevel],
        labels: Sequence[str],
        appearance: Config | None = None,
        low_rate: LowRateConfig | None = None,
    ) -> None:
        """`appearance` is the layout of the HB-YOLO that finds craft by their shape, if there is one."""
        self.labels = tuple(labels)
        self.levels = {name: SparseCenterNet(level, labels) for name, level in levels.items()}
        self.appearance = AppearanceNetwork(labels, appearance) if appearance else None
        self.low_rate = TrackBeforeDetect(low_rate, labels) if low_rate else None
        optional = {"low_rate": self.low_rate, "appearance": self.appearance}
        self.networks = {**self.levels, **{name: network for name, network in optional.items() if network}}
        self.min_frames = 1 if appearance else MIN_FRAMES

    @classmethod
    def configure(cls, architecture: Architecture, task: Task) -> Config:
        # The user's labels alone may hold no low rate, and would leave that network untrained.
        return cls(LEVELS, task.labels, low_rate=LowRateConfig() if task.simulated else None).config

    @classmethod
    def from_config(cls, config: Config) -> Self:
        def frozen(stored: Config) -> dict[str, Any]:
            return {**stored, "dilations": tuple(stored["dilations"])}

        levels = {name: PyramidLevel(**frozen(own)) for name, own in config["views"].items()}
        low_rate = LowRateConfig(**frozen(config["low_rate"])) if "low_rate" in config else None
        return cls(levels, config["labels"], config.get("appearance"), low_rate)

    @property
    def config(self) -> Config:
        levels = {name: asdict(network.level) for name, network in self.levels.items()}
        return {
            **{"name": "jdt", "input": "motion", "labels": self.labels, "views": levels},
            **({"low_rate": asdict(self.low_rate.config)} if self.low_rate else {}),
            **({"appearance": self.appearance.config.layout} if self.appearance else {}),
        }

    def for_sampling(self, sampling: Sampling) -> Self:
        told = low_rate_sampling(sampling) if self.low_rate else None
        if told is None:
            return self
        chosen = copy(self)
        chosen.sampling, chosen.metres_per_pixel = told, told.gsd or METRES_PER_PIXEL
        chosen.margin = round(self.margin * METRES_PER_PIXEL / chosen.metres_per_pixel)
        return chosen

    def for_motion(self, found: Detections) -> Self:
        if self.low_rate is None or found.offset is None or "vehicle" not in self.labels:
            return self
        sure = (found.score > SURE_SCORE) & (found.label == self.labels.index("vehicle"))
        if sure.sum() < MIN_SURE_BOXES:
            return self
        leaps = np.hypot(*found.offset[sure].T) * self.metres_per_pixel
        leap = float(np.quantile(leaps, 0.8))
        if leap <= MAX_LEAP or _alignment(found[sure][leaps > MAX_LEAP]) < MIN_ALIGNMENT:
            return self
        return self.for_sampling(Sampling(TOWN_SPEED / leap))

    def downsampling(self, network: Network) -> int:
        # The coarse level reads the same metres a pixel from a finer clip.
        finer = round(METRES_PER_PIXEL / self.metres_per_pixel)
        return network.downsample * finer if network.downsample > 1 else 1

    @property
    def in_use(self) -> Sequence[Network]:
        # The fine level can't read clips that are finer than its own.
        idle = {"low_rate": not self.sampling.fps, "fine": self.metres_per_pixel < METRES_PER_PIXEL}
        return [network for name, network in self.networks.items() if not idle.get(name)]

    def check_teacher(self, teacher: Config) -> None:
        if (teacher["input"], teacher["tiling"]) != ("motion", asdict(SIMULATED_TILING)):
            raise UsageError("jdt's teacher must read `motion` in the same tiles as the shipped hb-yolo")

    @torch.inference_mode()
    def detect(self, clip: Clip) -> Detections:
        if clip.frame_count < MIN_FRAMES:
            return Detections.none()
        clip = replace(clip, sampling=self.sampling)
        started = {
            name: self._start(network, clip)
            for name, network in self.networks.items()
            if isinstance(network, SparseNetwork) and network in self.in_use
        }
        # A GPU is waited for once, for the boxes of every network.
        tables = all_to_host([columns for columns, _, _ in started.values()])
        found = {}
        for (name, (_, factor, corner)), table in zip(started.items(), tables, strict=True):
            own = Detections(**table) if table else Detections.none()
            own = own[np.isin(own.frame, clip.frames) & (own.score > self.min_score)]
            found[name] = own.scaled(factor).shifted(*corner)
        if "fine" in found and "low_rate" in found:
            # The fine level tells small craft from vehicles better, so at low rates it still finds those.
            is_craft = np.isin(self.labels, CRAFT)[found["fine"].label]
            found["fine"] = craft = found["fine"][is_craft & (found["fine"].score > SURE_SCORE)]
            found["low_rate"] = _outside(found["low_rate"], craft)
        return Detections.join(list(found.values()))

    def inspect(
        self, found: Detections, block: RegisteredBlock, footage: Footage
    ) -> tuple[Detections, Detections]:
        if self.appearance is None:
            return found, Detections.none()
        return fuse(self.appearance, self.appearance_config, found, block, footage, self.metres_per_pixel)

    def _start(self, network: SparseNetwork, clip: Clip) -> tuple[dict[str, Tensor], int, tuple[int, int]]:
        """The columns of a network's boxes, and the factor and shift that lead to the clip's pixels."""
        factor = self.downsampling(network)
        # The clip's margin is wide enough for any network. What can't reach the core is left out.
        margin = factor * network.margin(clip)
        clip, corner = clip.around(clip.core, margin + -margin % (8 * factor))
        if factor > 1:
            clip = replace(
                clip, images=shrink(clip.images, factor), core=Window(*(n // factor for n in clip.core))
            )
        return network.find(clip, self.min_score) or {}, factor, corner


def _alignment(found: Detections) -> float:
    """The mean of cos 2θ, where θ is the angle between the offsets of boxes at one place and other times.

    It is 1 on a road, and 0 for random directions. A few boxes say little, and count as aligned.
    """
    assert found.offset is not None
    axis = np.exp(2j * np.angle(found.offset @ [1, 1j]))
    _, near = KDTree(found.centre).query(found.centre, range(1, min(6, len(found)) + 1))
    cosines = (axis[near] * axis[:, None].conj()).real[np.abs(found.frame[near] - found.frame[:, None]) > 1]
    return float((cosines.sum() + 20) / (len(cosines) + 20))


def _outside(found: Detections, boxes: Detections) -> Detections:
    """Those of `found` that are not within half a length of the centre of one of `boxes` in their frame."""
    reach = boxes.size.max(1) / 2
    apart = 2.0 * reach.max(initial=1)
    here, there = (np.column_stack([each.centre, each.frame * apart]) for each in (boxes, found))
    return found[~np.isin(np.arange(len(found)), near_pairs(here, reach, there)[1])]
