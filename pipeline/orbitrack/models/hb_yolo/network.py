"""The whole network: backbone, path-aggregation neck, and an anchor head at each of three strides."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from orbitrack.errors import UsageError
from orbitrack.models.base import Architecture, Config, Distil, Schedule, Task
from orbitrack.models.dense import INPUTS, DenseConfig, DenseNetwork, Tile, TiledDetector, planes_for
from orbitrack.models.hb_yolo import resnet
from orbitrack.models.hb_yolo.blocks import C3HB, ELAN, SPPCSPC, BoT, MPConv
from orbitrack.models.hb_yolo.head import (
    ANCHORS,
    CLASSES,
    OBJECT,
    Anchors,
    anchor_grid,
    anchor_head,
    decode,
    fit_anchors,
    yolo_losses,
)
from orbitrack.models.hb_yolo.skipping import KEY_STEP, Interest
from orbitrack.models.jdt.motion import CONTEXT, LEVELS, WINDOW, TemporalWindows
from orbitrack.models.layers import Conv, DoublingConv
from orbitrack.models.quantised import quantised
from orbitrack.models.samples import CENTRE, FRAME, IGNORE, Sample
from orbitrack.ops.tensors import autocast, fastest_dtype
from orbitrack.preprocess.clips import Clip
from orbitrack.preprocess.tiling import Tiling, crop
from orbitrack.types import Detections, Flags, Integers

EMBEDDING = 32
"""The length of an appearance vector."""


@dataclass(frozen=True)
class HBYoloLayout:
    stem: Sequence[Sequence[int]]
    """The width and stride of each 3x3 convolution down to stride 4."""
    backbone: Sequence[int]
    """Widths at strides 4, 8, 16 and 32."""
    neck: Sequence[int]
    heads: Sequence[int]
    key_stride: int
    """Attention's keys are pooled to this stride. 8 pools nothing."""
    c3hb: int = 2
    """How many ELANs of the backbone are C3HB: none, the first, or the first and last."""
    bot: bool = True
    anchors: Anchors = ANCHORS["paper"]
    resnet: bool = False
    """Whether ResNet-18 stands in for the backbone's first three stages, so that they can be pretrained."""


SCALES = {
    "paper": HBYoloLayout(
        ((32, 1), (64, 2), (64, 1), (128, 2)), (256, 512, 1024, 1024), (128, 256, 512), (256, 512, 1024), 16
    ),
    "small": HBYoloLayout(((16, 2), (32, 2)), (32, 64, 64, 128), (64, 64, 64), (64, 64, 64), 32),
}


class Predictions(NamedTuple):
    raw: Tensor
    """(B, anchors, 5 + classes). Anchors run through strides, rows, columns and shapes, in that order."""
    pyramid: list[Tensor]
    """P3, P4 and P5, which a student may be taught."""
    fine: Tensor
    """The backbone's map at stride 4."""


class HBYolo(DenseNetwork):
    paper_schedule = Schedule(100, "sgd")

    def __init__(self, config: DenseConfig) -> None:
        super().__init__(config)
        layout, size = HBYoloLayout(**config.layout), config.tiling.size
        self._channels = INPUTS[config.input].channels
        widths = [self._channels, *(width for width, _ in layout.stem)]
        c2, c3, c4, c5 = layout.backbone
        self.pyramid_widths = p3, p4, p5 = layout.neck

        def aggregate(inputs: int, outputs: int, order: int, is_c3hb: bool) -> nn.Module:
            return (
                nn.Sequential(C3HB(inputs, order), Conv(inputs, outputs))
                if is_c3hb
                else ELAN(inputs, outputs)
            )

        def fuse(inputs: int, outputs: int, stride: int) -> nn.Module:
            if not layout.bot:
                return ELAN(inputs, outputs, in_neck=True)
            return BoT(inputs, outputs, size // stride, max(layout.key_stride // stride, 1))

        stem = (Conv(widths[i], width, 3, stride) for i, (width, stride) in enumerate(layout.stem))
        self.backbone = nn.ModuleList(
            resnet.stages()
            if layout.resnet
            else [
                nn.Sequential(*stem, aggregate(widths[-1], c2, 2, layout.c3hb >= 1)),
                nn.Sequential(MPConv(c2, c3 // 2), ELAN(c3 // 2, c3)),
                nn.Sequential(MPConv(c3, c3), ELAN(c3, c4)),
            ]
        )
        self.backbone.append(nn.Sequential(MPConv(c4, c5), aggregate(c5, c5, 5, layout.c3hb >= 2)))
        self.top = SPPCSPC(c5, p5)
        self.lateral = nn.ModuleList([Conv(c4, p4), Conv(c3, p3)])
        self.narrow = nn.ModuleList([Conv(p5, p4), Conv(p4, p3)])
        self.top_down = nn.ModuleList([fuse(2 * p4, p4, 16), fuse(2 * p3, p3, 8)])
        self.down = nn.ModuleList([MPConv(p3, p4), MPConv(p4, p5)])
        self.bottom_up = nn.ModuleList([fuse(2 * p4, p4, 16), fuse(2 * p5, p5, 32)])
        self.heads = nn.ModuleList(
            anchor_head(*pair, len(config.labels)) for pair in zip(layout.neck, layout.heads, strict=True)
        )
        self.whiten = nn.BatchNorm1d(EMBEDDING, affine=False)
        self.grid: Tensor
        self.register_buffer("grid", anchor_grid(size, layout.anchors), persistent=False)
        self._anchors, self._grids = layout.anchors, dict[tuple[int, torch.device], Tensor]()

    def for_inference(self, device: str) -> Self:
        """Also fold the zoom into the first layer, and convolve in integers on a CPU that lacks bfloat16."""
        stem, tiling = self.backbone[0], self.config.tiling
        assert isinstance(stem, nn.Sequential)
        if tiling.zoom == 2 and tiling.size % 64 == 0 and isinstance(first := stem[0].eval(), Conv):
            layer = first.convolution
            if (layer.kernel_size, layer.stride) == ((3, 3), (2, 2)):
                first.fold()
                stem[0], self.zooms = DoublingConv(first, tiling.size), True
        super().for_inference(device)
        if device == "cpu" and fastest_dtype(device) == torch.float32:
            quantised(self)
        return self

    def forward(self, images: Tensor) -> Predictions:
        stages = [images[:, : self._channels]]
        for stage in self.backbone:
            stages.append(stage(stages[-1]))
        _, c2, c3, c4, c5 = stages
        falling = [self.top(c5)]
        for level, maps in enumerate((c4, c3)):
            above = functional.interpolate(self.narrow[level](falling[-1]), scale_factor=2)
            falling.append(self.top_down[level](torch.cat([self.lateral[level](maps), above], 1)))
        pyramid = [falling.pop()]
        for down, fuse in zip(self.down, self.bottom_up, strict=True):
            pyramid.append(fuse(torch.cat([down(pyramid[-1]), falling.pop()], 1)))
        raw = [head(maps).unflatten(3, (3, -1)) for head, maps in zip(self.heads, pyramid, strict=True)]
        return Predictions(torch.cat([level.flatten(1, 3) for level in raw], 1), pyramid, c2)

    def appearance(self, fine: Tensor, image: Tensor, centre: Tensor) -> Tensor:
        """The embedding: the backbone's features under each centre, whitened over the training objects."""
        cell = (centre / 4).clamp(0, fine.shape[-1] - 1.001)
        (x, y), (right, down) = cell.long().T, cell.frac().T[..., None]
        upper, lower = (
            fine[image, :, row, x].float().lerp(fine[image, :, row, x + 1].float(), right)
            for row in (y, y + 1)
        )
        whitened: Tensor = self.whiten(upper.lerp(lower, down).unflatten(1, (EMBEDDING, -1)).mean(2))
        return whitened

    def _grid_for(self, side: int, device: torch.device) -> Tensor:
        """At inference it may read tiles that are smaller than those that it learnt from."""
        if (side, device) not in self._grids:
            self._grids[side, device] = anchor_grid(side, self._anchors).to(device)
        return self._grids[side, device]

    def find(self, images: Tensor, min_score: float) -> dict[str, Tensor]:
        predictions = self(images)
        raw = predictions.raw
        score = raw[..., OBJECT].sigmoid()
        image, anchor = (score > min_score).nonzero().T
        chosen = raw[image, anchor]
        grid = self._grid_for(4 * predictions.fine.shape[-1], raw.device)
        centre, size = decode(chosen, grid[anchor])
        likelihood, label = chosen[:, CLASSES].softmax(-1).max(-1)
        return {
            "frame": image,
            "centre": centre,
            "size": size,
            "score": score[image, anchor] * likelihood,
            "label": label.int(),
        } | self.describe(predictions, image, centre, size)

    def describe(
        self, predictions: Predictions, image: Tensor, centre: Tensor, size: Tensor
    ) -> dict[str, Tensor]:
        """The optional columns of `Detections` for these boxes."""
        return {"appearance": self.appearance(predictions.fine, image, centre)}

    def pyramid(self, images: Tensor) -> Sequence[Tensor]:
        predictions: Predictions = self(images)
        return predictions.pyramid

    def losses(self, samples: list[Sample], distil: Distil | None = None) -> dict[str, Tensor]:
        images, boxes = self.collated(samples)
        with autocast(images):
            raw, _, fine = self(images)
        objects = boxes[boxes[:, IGNORE] == 0]
        if len(objects) > 1:  # This only updates the whitening's running statistics.
            self.appearance(fine.detach(), objects[:, FRAME].long(), objects[:, CENTRE])
        return yolo_losses(self.grid, raw, boxes)


class HBYoloDetector(TiledDetector):
    options = TiledDetector.options | {"anchors", "c3hb", "bot"}
    network_type = HBYolo
    skips_tiles = True
    """Whether, if it reads motion, it examines only the tiles in which something moves."""

    @classmethod
    def layout(cls, architecture: Architecture, task: Task, tiling: Tiling) -> Config:
        choice = architecture.anchors or ("paper" if task.simulated else "fit")
        if choice != "fit":
            anchors = ANCHORS[choice]
        elif task.sizes is None:
            raise UsageError("--anchors fit needs --data to fit them to")
        else:
            anchors = fit_anchors(task.sizes * tiling.zoom)
        scale = SCALES[architecture.scale]
        return asdict(replace(scale, c3hb=architecture.c3hb, bot=architecture.bot, anchors=anchors))

    @torch.inference_mode()
    def detect(self, clip: Clip) -> Detections:
        if self.input != "motion" or not self.skips_tiles:
            return super().detect(clip)
        windows, parts = TemporalWindows.of(clip, LEVELS["fine"]), list[Detections]()
        for index, mask in enumerate(windows.motion_mask(LEVELS["fine"]).cpu().numpy()):
            parts += self._in_window(
                clip, clip.frames[index * WINDOW :][:WINDOW], windows.planes(index), mask
            )
        return Detections.join(parts)

    def _in_window(self, clip: Clip, frames: range, planes: Tensor, mask: Flags) -> Iterator[Detections]:
        key = min(KEY_STEP, len(frames) - 1)
        tiles = list(self.tiles(clip, frames[key], planes.to(fastest_dtype(planes.device.type))))
        interest = Interest(planes[CONTEXT:][: len(frames)], tiles, self.tiling)

        def part(step: int, number: int, corner: Integers | None = None) -> Tile:
            _, left, top, own = tiles[number]
            if corner is not None:
                x, y = corner.tolist()
                left, top, own = left + x, top + y, crop(own, x, y, self.tiling.side // 2)
            return Tile(frames[step], left, top, planes_for(own, step))

        numbers = interest.key_tiles(mask)
        found, places = self.in_tiles((part(key, number) for number in numbers), self.images)
        yield self.in_clip(found, places)
        interest.add(replace(found, frame=numbers[found.frame]))
        others = [each for each in interest.parts(self.network.zooms) if each[0] != key]
        for whole in True, False:
            yield self.find((part(*each) for each in others if (each[2] is None) == whole), self.images)
