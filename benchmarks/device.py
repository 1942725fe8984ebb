"""Everything that is to be measured on a GPU, in one command. It needs none of Ray, Zarr and rasterio.

    python -m benchmarks.device [PART ...] [--device cuda] [--replicas 8] [--scene FOLDER] [--quick]

    agreement   the device's tracks against the CPU's, for both shipped models
    operations  torch operations and waits in one block
    profile     the kernels that take the most time
    default     the default model's frames a second, from host memory, with replicas that share the device
    paper       paper-scale HB-YOLO's, as the product runs it and as an eager float32 loop
    host        the work that stays on the host: decoding, registration and linking

`--device cpu:0 --quick` rehearses the same code on CPU tensors. The scene is simulated, unless one is given.
It exits with 1 if the tracks disagree or a part fails, and runs the other parts all the same.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Barrier
from unittest.mock import patch

import cv2
import numpy as np
import torch
from torch.profiler import ProfilerActivity

from benchmarks.operations import counted
from orbitrack.evaluation.measures import evaluate
from orbitrack.io.discovery import list_scenes
from orbitrack.io.overrides import Overrides
from orbitrack.io.scene import Scene, array_scene, open_scene
from orbitrack.models.base import Architecture, Task
from orbitrack.models.cards import describe
from orbitrack.models.inference import observe
from orbitrack.models.registry import load_detector, model_class, untrained
from orbitrack.ops import tensors
from orbitrack.preprocess.blocks import BLOCK, blocks_covering
from orbitrack.preprocess.clips import Clip, Detector
from orbitrack.preprocess.prefetch import PrefetchBuffer
from orbitrack.preprocess.registration import Registrar, Resolution
from orbitrack.preprocess.shots import align_block
from orbitrack.preprocess.stabilise import cell_size, frames_needed
from orbitrack.simulation.scene import simulate
from orbitrack.trackers.association import associate
from orbitrack.types import Observation, Window

GIVEN = Overrides(fps=10, gsd=1)
MIN_IDF1 = 99


@dataclass(frozen=True)
class Bench:
    folder: str
    device: str
    replicas: int
    quick: bool

    def files(self) -> Scene:
        [listed] = list_scenes(self.folder)
        return open_scene(listed, GIVEN)

    def in_memory(self) -> Scene:
        scene = self.files()
        return array_scene(np.stack([frame.pixels for frame in scene.read(range(scene.frame_count))]), GIVEN)

    @property
    def passes(self) -> int:
        return 1 if self.quick else 5


@contextmanager
def batched_as_on_a_gpu() -> Iterator[None]:
    """Tensors forget that they are on "cpu:0", so a rehearsal must be told. A card keeps its own batches."""
    own = tensors.batch_factor
    with patch.object(
        tensors,
        "batch_factor",
        lambda device: own(device) if device.type == "cuda" else tensors.GPU_BATCH_FACTOR,
    ):
        yield


def observed(scene: Scene, detector: Detector, device: str, frames: range | None = None) -> Observation:
    frames = frames or range(scene.frame_count)
    if device != "cpu:0":
        return observe(scene, detector, frames, sampling=scene.sampling, device=device)
    with batched_as_on_a_gpu():
        return observe(scene, detector, frames, sampling=scene.sampling, device=device)


def agreement(bench: Bench) -> None:
    scene, scores = bench.in_memory(), []
    for model in "jdt", "hb-yolo":
        on_cpu, on_device = (
            associate(
                observed(scene, load_detector(model, device), device),
                tracker=describe(model).tracker,
                sampling=scene.sampling,
            )
            for device in ("cpu", bench.device)
        )
        scores.append(evaluate(replace(on_cpu, score=np.ones(len(on_cpu))), on_device).measures()["IDF1"])
        print(f"{model}: IDF1 {scores[-1]:.1f} against the CPU's {len(on_cpu):,} points")
    if not min(scores) >= MIN_IDF1:
        raise AssertionError(f"the tracks should agree at IDF1 {MIN_IDF1}")


def operations(bench: Bench) -> None:
    scene, detector = bench.in_memory(), load_detector("jdt", bench.device)
    for name, first in ("the first block, which is surveyed for craft", 0), ("the second block", BLOCK):
        frames = range(first, first + BLOCK)
        observed(scene, detector, bench.device, frames)
        with counted() as counts:
            observed(scene, detector, bench.device, frames)
        print(f"{name}: {counts.operations.total():,} operations, {counts.waits.total()} waits")
        for counter in counts.operations, counts.waits:
            print("  " + ", ".join(f"{caller} {count}" for caller, count in counter.most_common(6)))


def profile(bench: Bench) -> None:
    scene, detector, is_cuda = bench.in_memory(), load_detector("jdt", bench.device), "cuda" in bench.device
    observed(scene, detector, bench.device)
    with torch.profiler.profile(activities=[ProfilerActivity.CPU] + is_cuda * [ProfilerActivity.CUDA]) as run:
        observed(scene, detector, bench.device)
    for key in is_cuda * ["self_device_time_total"] + ["self_cpu_time_total"]:
        print(run.key_averages().table(key, row_limit=15, max_name_column_width=50))
    if is_cuda:
        print(f"peak memory on the card: {torch.cuda.max_memory_reserved() / 2**30:.1f} GiB")


def replica(bench: Bench, together: Barrier) -> tuple[float, float, int]:
    try:
        scene, detector = bench.in_memory(), load_detector("jdt", bench.device)
        observed(scene, detector, bench.device, range(BLOCK))
    except BaseException:
        together.abort()  # Or the others would wait for ever.
        raise
    together.wait()
    start = time.time()
    for _ in range(bench.passes):
        observed(scene, detector, bench.device)
    return start, time.time(), bench.passes * scene.frame_count


def default(bench: Bench) -> None:
    context = multiprocessing.get_context("spawn")
    for count in sorted({1, bench.replicas}):
        with context.Manager() as manager, context.Pool(count) as pool:
            jobs = [(bench, manager.Barrier(count))] * count
            starts, ends, frames = zip(*pool.starmap(replica, jobs, chunksize=1), strict=True)
        print(f"replicas {count}: {sum(frames) / (max(ends) - min(starts)):.0f} frames a second")


def paper(bench: Bench) -> None:
    """Both go from frames on the device to boxes on the host. The weights are untrained, so few come back."""
    size, count = (128, 4) if bench.quick else (640, BLOCK)
    architecture = Architecture("paper", span=size, t=1, size=size, anchors="paper")
    task = Task(["vehicle"], simulated=False, sizes=np.ones((1, 2)))
    detector = untrained({"name": "hb-yolo", **model_class("hb-yolo").configure(architecture, task)})
    eager = deepcopy(detector.network).to(bench.device).eval()
    detector.for_inference(bench.device)
    images = torch.randint(1, 256, (count, size, size), dtype=torch.uint8, device=bench.device)
    clip = Clip(images, range(count), range(count), Window(0, 0, size, size), count)

    @torch.inference_mode()
    def eager_loop() -> None:
        for image in images:
            tensors.to_host(eager.find((image[None, None].float() - 128) / 64, detector.min_score))

    def rate(work: Callable[[], object]) -> float:
        work()
        start = time.perf_counter()
        for _ in range(bench.passes):
            work()
        return bench.passes * count / (time.perf_counter() - start)

    slow, fast = rate(eager_loop), rate(lambda: detector.detect(clip))
    print(f"size {size}: eager {slow:.1f} frames a second, product {fast:.1f}: {fast / slow:.2f} times")


def host(bench: Bench) -> None:
    scene, model, seconds = bench.files(), load_detector("jdt"), Counter[str]()
    count, cell, seen = scene.frame_count, cell_size(model, scene.sampling), observed(scene, model, "cpu")
    associate(seen, sampling=scene.sampling)  # Loads the compiled kernels.
    needs = {block: frames_needed(model, block, count) for block in blocks_covering(range(count), count)}
    whole = Window(0, 0, scene.width, scene.height)

    @contextmanager
    def timed(part: str) -> Iterator[None]:
        started = time.process_time()
        yield
        seconds[part] += (time.process_time() - started) / bench.passes / count

    for _ in range(bench.passes):
        with closing(PrefetchBuffer(scene, list(needs.values()), whole, cell, "cpu")) as buffer:
            for block, numbers in needs.items():
                with timed("reading"):
                    if block.start:
                        buffer.advance()
                    buffer.fill()
                with timed("registration"):
                    frames = {number: buffer.mosaic(number) for number in numbers}
                    align_block(
                        Registrar(frames, buffer.regions, Resolution(cell, 1.0), buffer.survey), block
                    )
        with timed("linking"):
            associate(seen, sampling=scene.sampling)
    print(", ".join(f"{part} {1000 * each:.2f}" for part, each in seconds.items()), end=": ")
    print(f"{1000 * seconds.total():.2f} ms a frame, and as many cores for each 1,000 frames a second")


def write_scene(folder: str, quick: bool) -> str:
    side, count = (256, 3 * BLOCK) if quick else (1024, 5 * BLOCK)
    simulation = simulate(1000, side, side, count)
    for frame in range(count):
        cv2.imwrite(str(Path(folder, f"{frame:03}.jpg")), simulation.image(frame))
    return folder


def main() -> int:
    parts = {part.__name__: part for part in (agreement, operations, profile, default, paper, host)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--replicas", type=int, default=8)
    parser.add_argument("--scene", help="a folder of at least 64 frames")
    parser.add_argument("--quick", action="store_true", help="small inputs and one pass")
    options, failed = parser.parse_args(), []
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    if "cuda" in options.device and not torch.cuda.is_available():
        parser.error("torch finds no GPU: `--device cpu:0` rehearses without one")
    print(
        f"torch {torch.__version__} on", torch.cuda.get_device_name() if "cuda" in options.device else "a CPU"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.scene or write_scene(scratch, options.quick)
        for name in options.parts or parts:
            print(f"--- {name}", flush=True)
            try:
                parts[name](Bench(folder, options.device, options.replicas, options.quick))
            except Exception:
                traceback.print_exc()
                failed.append(name)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
