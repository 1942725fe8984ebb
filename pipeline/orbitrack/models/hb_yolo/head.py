"""YOLOv7's anchor head: the anchors, the decoding of boxes, and the loss, with SimOTA and CIoU."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from orbitrack.models.hb_yolo.blocks import RepConv
from orbitrack.models.layers import Output
from orbitrack.models.samples import CENTRE, FRAME, IGNORE, LABEL, SIZE
from orbitrack.types import Floats

STRIDES = (8, 16, 32)
Anchors = Sequence[Sequence[float]]
"""Nine widths and heights in the network's pixels, three for each stride."""
ANCHORS: dict[str, Anchors] = {
    "paper": ((2, 3), (5, 7), (8, 6), (5, 6), (8, 14), (15, 11), (12, 6), (19, 36), (40, 28)),
    "yolov7": (
        *((12, 16), (19, 36), (40, 28)),
        *((36, 75), (76, 55), (72, 146)),
        *((142, 110), (192, 243), (459, 401)),
    ),
}
BOX, OBJECT, CLASSES = slice(0, 4), 4, slice(5, None)
"""Columns of a prediction."""
ANCHOR_RATIO = 4
"""An anchor may stand for a box whose sides are within this factor of its own."""
FEWEST_POSITIVES, MOST_POSITIVES = 3, 10
BOX_GAIN, CLASS_GAIN = 3.0, 0.5


def anchor_head(inputs: int, width: int, label_count: int) -> nn.Module:
    output = Output(width, 3 * (5 + label_count))
    with torch.no_grad():
        output.weight *= 0.1
        output.bias.zero_().view(3, -1)[:, OBJECT] = -6  # Nearly every cell is empty.
    return nn.Sequential(RepConv(inputs, width), output)


def anchor_grid(size: int, anchors: Anchors) -> Tensor:
    """(anchors, 5): the middle of the cell, its stride, and the anchor's width and height."""
    levels = []
    for stride, shapes in zip(STRIDES, torch.tensor(anchors).float().view(3, 3, 2), strict=True):
        middles = (torch.arange(size // stride) + 0.5) * stride
        y, x, anchor = torch.cartesian_prod(middles, middles, torch.arange(3.0)).T
        levels.append(torch.column_stack([x, y, torch.full_like(x, stride), shapes[anchor.long()]]))
    return torch.cat(levels)


def fit_anchors(sizes: Floats) -> Anchors:
    """Nine k-means centres of (N, 2) sizes, smallest first. On logarithms, because anchors match by ratio."""
    from scipy.cluster.vq import kmeans  # Only training needs it, and it is slow to import.

    rng = np.random.default_rng(0)
    # Sizes are scattered as training scales them, so that there are nine clusters even if all are equal.
    points = np.log(rng.choice(sizes, 3000)) + rng.normal(0, 0.15, (3000, 2))
    centres, _ = kmeans(points, points[:9])
    # A cluster may have lost all its points.
    centres = np.resize(centres, (9, 2))
    anchors: Anchors = np.exp(centres[np.argsort(centres.sum(1))]).round(1).tolist()
    return anchors


def decode(raw: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Centres and sizes from predictions t and their rows of the anchor grid.

    centre = middle + (2 sigmoid(t) - 1) stride, and size = (2 sigmoid(t))² anchor.
    """
    middle, stride, size = anchors.tensor_split([2, 3], -1)
    offset, growth = (2 * raw[..., BOX].sigmoid()).chunk(2, -1)
    return middle + (offset - 1) * stride, growth.square() * size


def complete_iou(
    centre: Tensor, size: Tensor, true_centre: Tensor, true_size: Tensor
) -> tuple[Tensor, Tensor]:
    """The IoU, and the CIoU of Zheng et al. (2020), which also counts distance and shape."""
    apart = (centre - true_centre).abs()
    shared = torch.minimum((size + true_size) / 2 - apart, torch.minimum(size, true_size)).clamp(min=0)
    iou = shared.prod(-1) / (size.prod(-1) + true_size.prod(-1) - shared.prod(-1) + 1e-7)
    around = torch.maximum((size + true_size) / 2 + apart, torch.maximum(size, true_size))
    shape = (2 / math.pi * (torch.atan2(*size.unbind(-1)) - torch.atan2(*true_size.unbind(-1)))).square()
    weight = (shape / (1 - iou + shape + 1e-7)).detach()
    return iou, iou - apart.square().sum(-1) / around.square().sum(-1) - weight * shape


def candidates(grid: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 27) anchors, from the three nearest cells at each stride, and which of them suit the box."""
    rows, first, size = [], 0, int(grid[-1, 0]) + STRIDES[-1] // 2
    for stride in STRIDES:
        side, position = size // stride, boxes[:, None, CENTRE] / stride
        toward = torch.where(position % 1 < 0.5, -1, 1) * boxes.new_tensor([[0, 0], [1, 0], [0, 1]])
        x, y = (position.floor() + toward).clamp(0, side - 1).long().unbind(-1)
        rows.append(first + 3 * (y * side + x)[..., None] + torch.arange(3, device=boxes.device))
        first += 3 * side**2
    anchor = torch.cat(rows, 1).flatten(1)
    mismatch = (boxes[:, None, SIZE] / grid[anchor, 3:]).log().abs().amax(-1)
    # A box that suits no anchor still gets the nearest, and is not learnt as background.
    return anchor, (mismatch < math.log(ANCHOR_RATIO)) | (mismatch == mismatch.amin(1, keepdim=True))


@torch.no_grad()
def assign(grid: Tensor, raw: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """SimOTA: pairs of a box and an anchor. Each box takes its cheapest anchors, more if they fit well."""
    anchor, allowed = candidates(grid, boxes)
    image = boxes[:, FRAME, None].long()
    offered, truth = raw[image, anchor], boxes[:, None]
    iou, ciou = complete_iou(*decode(offered, grid[anchor]), truth[..., CENTRE], truth[..., SIZE])
    cost = -3 * ((1 + ciou) / 2).clamp(min=1e-4).log() - functional.logsigmoid(offered[..., OBJECT]) / 4
    wanted = (iou * allowed).topk(MOST_POSITIVES).values.sum(1, keepdim=True).clamp(min=FEWEST_POSITIVES)
    rank = cost.masked_fill(~allowed, torch.inf).argsort(1).argsort(1)
    box, column = (allowed & (rank < wanted.floor())).nonzero().T
    anchor, cost = anchor[box, column], cost[box, column]
    slot = image[box, 0] * raw.shape[1] + anchor
    cheapest = raw.new_full((raw.shape[0] * raw.shape[1],), torch.inf).scatter_reduce(0, slot, cost, "amin")
    won = cost == cheapest[slot]
    return box[won], anchor[won]


def yolo_losses(grid: Tensor, raw: Tensor, boxes: Tensor) -> dict[str, Tensor]:
    """`boxes` are in the network's pixels, with the position in the batch as their frame."""
    objects, ignored = boxes[boxes[:, IGNORE] == 0], boxes[boxes[:, IGNORE] > 0]
    box, anchor = assign(grid, raw, objects)
    truth = objects[box]
    image = truth[:, FRAME].long()
    chosen = raw[image, anchor]
    iou, ciou = complete_iou(*decode(chosen, grid[anchor]), truth[:, CENTRE], truth[:, SIZE])

    target, counted = torch.zeros_like(raw[..., OBJECT]), torch.ones_like(raw[..., OBJECT])
    counted[ignored[:, FRAME, None].long(), candidates(grid, ignored)[0]] = 0
    # A good box on a car of four pixels has an IoU near 0.6, which alone would make a poor score.
    target[image, anchor], counted[image, anchor] = (1 + iou.detach()) / 2, 1
    sums = {
        "box": BOX_GAIN * (1 - ciou).sum(),
        "object": functional.binary_cross_entropy_with_logits(
            raw[..., OBJECT], target, counted, reduction="sum"
        ),
        "class": CLASS_GAIN
        * functional.cross_entropy(chosen[:, CLASSES], truth[:, LABEL].long(), reduction="sum"),
    }
    return {name: total / max(len(box), len(raw)) for name, total in sums.items()}
