"""A cascade: a small network proposes places, and HB-YOLO examines a tile around each."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from orbitrack.models.base import Config, Distil, Schedule
from orbitrack.models.dense import DenseConfig
from orbitrack.models.hb_yolo import resnet
from orbitrack.models.hb_yolo.head import yolo_losses
from orbitrack.models.hb_yolo.network import HBYolo, HBYoloLayout, Predictions
from orbitrack.models.heatmaps import focal_loss, gaussian_peaks
from orbitrack.models.layers import Conv, Output
from orbitrack.models.quantised import quantised
from orbitrack.models.samples import BODY, CENTRE, FRAME, IGNORE, SIZE, Sample, all_boxes
from orbitrack.ops.tensors import autocast, fastest_dtype
from orbitrack.preprocess.tiling import Tiling

TILE = 128
STRIDE = 8
"""Of the proposal network's maps."""
NO_DATA = 160, 70, 160
"""The colour beyond a frame's edge. Any colour that ground can have would pass for water."""
HARD_SHARE = 1 / 3
"""Of a batch's empty tiles, HB-YOLO learns from this share: those that the proposal network likes best."""
_ANCHORS = (14, 14), (9, 22), (22, 9), (24, 24), (14, 40), (40, 14), (44, 44), (24, 58), (58, 24)
LAYOUT = asdict(
    HBYoloLayout((), (*resnet.WIDTHS, 128), (64, 64, 64), (64, 64, 64), 16, anchors=_ANCHORS, resnet=True)
)


def normalised(images: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """From (B, 3, H, W) bytes to the range on which the backbone was pretrained, channels last in memory."""
    scaled = images.to(
        dtype or fastest_dtype(images.device.type), memory_format=torch.channels_last, copy=True
    )
    return scaled.sub_(114).div_(58)


class ProposalNetwork(nn.Module):
    """Two logits for each cell: that a craft is centred there, and that it is water."""

    width = 32

    def __init__(self) -> None:
        super().__init__()
        width, relu = self.width, nn.ReLU
        self.fine = nn.Sequential(
            Conv(3, width, 5, 4, relu), Conv(width, width, 3, 2, relu), resnet.BasicBlock(width, width)
        )
        self.coarse = nn.Sequential(
            Conv(width, 2 * width, 3, 2, relu),
            resnet.BasicBlock(2 * width, 2 * width),
            resnet.BasicBlock(2 * width, 2 * width),
            Conv(2 * width, width, 1, 1, relu),
        )
        self.merge, self.output = Conv(width, width, 3, 1, relu), Output(width, 2)
        nn.init.constant_(self.output.bias, -3)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H/8, W/8, 2) logits, and the features behind them. H and W are multiples of 16."""
        fine = self.fine(images)
        features = self.merge(fine + functional.interpolate(self.coarse(fine), scale_factor=2))
        return self.output(features), features


class AppearanceNetwork(HBYolo):
    """HB-YOLO on a ResNet-18, with its proposal network and a head for each object's length, width and axis.

    A sample's maps are a colour tile, and where it shows water, at the proposal network's stride.
    """

    reads_stills = True

    def __init__(self, labels: Sequence[str], layout: Config) -> None:
        super().__init__(DenseConfig("appearance", "colour", labels, Tiling(TILE, 1, 1, TILE), layout))
        self.proposals = ProposalNetwork()
        self.body = nn.Sequential(Conv(self.pyramid_widths[0], 32, 3), Output(32, 4))
        self.dtype: torch.dtype | None = None
        """The precision of its input, if that is not the device's fastest."""
        self.frozen = False
        """Whether training leaves the backbone and every norm's statistics alone, as fine-tuning does."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self.frozen)
        self.backbone.requires_grad_(not self.frozen)
        return self

    def for_inference(self, device: str) -> Self:
        if device != "cpu":
            return super().for_inference(device)
        self.fold(device)
        quantised(self)
        self.dtype = torch.float32
        return self

    def schedule(self, scale: str, labelled: bool) -> Schedule:
        return Schedule(66, "muon", 3e-3, batch=52)

    def fine_tuning_schedule(self, scale: str) -> Schedule:
        return replace(self.schedule(scale, labelled=True), epochs=25)

    def describe(
        self, predictions: Predictions, image: Tensor, centre: Tensor, size: Tensor
    ) -> dict[str, Tensor]:
        raw = self._body_at(predictions, image, centre)
        sides = (raw[:, :2] - raw.new_tensor([0, 1])).exp() * size.norm(dim=1, keepdim=True)
        return {"body": torch.column_stack([sides, torch.atan2(raw[:, 3], raw[:, 2]) / 2])}

    def _body_at(self, predictions: Predictions, image: Tensor, centre: Tensor) -> Tensor:
        """log(length / d), log(width / d) + 1, cos 2θ and sin 2θ, where d is the diagonal of the box."""
        maps = self.body(predictions.pyramid[0]).permute(0, 3, 1, 2)[image]
        places = (2 * centre / (STRIDE * maps.shape[-1]) - 1)[:, None, None]
        return functional.grid_sample(maps, places, padding_mode="border", align_corners=False)[..., 0, 0]

    def losses(self, samples: list[Sample], distil: Distil | None = None) -> dict[str, Tensor]:
        by_kind = zip(*(sample.maps for sample in samples), strict=True)
        pixels, water = (torch.stack(maps).to(self.device) for maps in by_kind)
        images, (boxes, owner) = normalised(pixels), all_boxes(samples, self.device)
        with autocast(images):
            logits, _ = self.proposals(images)
        losses = proposal_losses(logits, water, boxes, owner)

        # Online hard example mining (Shrivastava et al., 2016), by the stage that will choose the tiles.
        has_object = torch.bincount(owner[boxes[:, IGNORE] == 0], minlength=len(images)) > 0
        hardness = logits[..., 0].amax((1, 2)).masked_fill(has_object, torch.inf)
        count = int(has_object.sum()) + max(2, round(HARD_SHARE * int((~has_object).sum())))
        chosen = hardness.topk(min(count, len(images))).indices
        boxes[:, FRAME] = torch.full_like(hardness, -1).scatter(
            0, chosen, torch.arange(len(chosen)).to(hardness)
        )[owner]
        boxes = boxes[boxes[:, FRAME] >= 0]
        objects = boxes[boxes[:, IGNORE] == 0]
        with autocast(images):
            predictions = self(images[chosen])
            # A predicted centre is off by about a pixel.
            near = objects[:, CENTRE] + torch.randn_like(objects[:, CENTRE])
            body = self._body_at(predictions, objects[:, FRAME].long(), near)
        (length, width, axis), diagonal = objects[:, BODY].T, objects[:, SIZE].norm(dim=1)
        wanted = (length / diagonal).log(), (width / diagonal).log() + 1, (2 * axis).cos(), (2 * axis).sin()
        known = torch.stack(wanted, 1)
        losses["body"] = ((body - known.nan_to_num()).abs() * known.isfinite()).sum() / (len(objects) + 1)
        return losses | yolo_losses(self.grid, predictions.raw, boxes)


def proposal_losses(logits: Tensor, water: Tensor, boxes: Tensor, owner: Tensor) -> dict[str, Tensor]:
    """The focal loss of the heat map, and the cross-entropy of water wherever that is known."""
    side = TILE // STRIDE
    peaks = gaussian_peaks(boxes[:, CENTRE] / STRIDE, (boxes[:, SIZE].amax(1) / 7).clamp(4.5) / STRIDE, side)
    index, counted = (owner[peaks.box] * side + peaks.y) * side + peaks.x, boxes[peaks.box, IGNORE] == 0
    heat = logits[..., 0].flatten()
    target, ignored = (peaks.rasterised(index, len(heat), rows) for rows in (counted, ~counted))
    wet = functional.binary_cross_entropy_with_logits(logits[..., 1], water.nan_to_num(), reduction="none")
    return {
        "heat": focal_loss(heat, target, ignored, soft=True).sum() / ((boxes[:, IGNORE] == 0).sum() + 5),
        "water": (wet * water.isfinite()).mean(),
    }
