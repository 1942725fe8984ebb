"""`orbitrack run` on one machine, as users meet it."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import psutil
import pytest
from click.testing import CliRunner

from orbitrack.cli.main import main
from orbitrack.engine.executors import local
from orbitrack.engine.scheduler import ATTEMPTS
from orbitrack.settings import Settings
from tests.executors.outputs import contents
from tests.executors.runs import held_run, replica_env
from tests.support.processes import ORBITRACK, background, free_ports, orbitrack, run, wait_until


def test_a_run_opens_no_port_imports_no_ray_and_logs_plainly(traffic, undisturbed, saboteur, tmp_path):
    sockets = set()

    def watch(driver):
        for process in saboteur.processes:
            with suppress(psutil.Error):
                sockets.update(process.net_connections())
        return driver.poll() is not None

    command = ORBITRACK, "run", traffic, tmp_path, "--replicas=1"
    env = saboteur.env(["kill", "import", r"^\('ray'", 1])
    with background(*command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as driver:
        wait_until(lambda: watch(driver), "the run to end")
        summary, log = driver.communicate()

    assert (sockets, saboteur.outside_contacts, saboteur.strikes) == (set(), [], 0)
    assert (driver.returncode, summary) == (0, "Scenes: 2 done\n")
    assert all(re.fullmatch(r"[\d-]{10}T[\d:]{8}Z [ -~]+", line) for line in log.splitlines())
    assert contents(tmp_path) == undisturbed

    imports = orbitrack(*command[1:], env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
    assert not re.search(r"\| +(loky|torch|numba|pandas)$", imports, re.MULTILINE), "there was nothing to do"


@pytest.mark.slow
def test_a_terminal_shows_frames_rate_and_time_left(traffic, tmp_path):
    screen, terminal = pty.openpty()
    shown = b""
    env = {"TERM": "xterm", "COLUMNS": 80}
    with background(ORBITRACK, "run", traffic, tmp_path, "--replicas=1", stderr=terminal, env=env):
        os.close(terminal)
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reader:  # Linux ends it with EIO.
            while part := reader.read(4096):
                shown += part
    assert re.search(r"━.*2/2 scenes, 88/88 frames, \d+ frames/s, 0:00:00 left", shown.decode())


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--fps=0"], 2, "fps should be greater than 0"),
        (["--model=nothing.safetensors"], 2, "nothing.safetensors"),
        (["--dem=nothing.tif"], 2, "no elevation model"),
        (["--device=cuda"], 2, "needs a GPU"),
        (["--address=http://127.0.0.1:8265"], 2, "ray job submit"),
        ([f"--address=127.0.0.1:{free_ports()}"], 1, "No Ray cluster answers"),
    ],
    ids=["fps", "model", "dem", "no-gpu", "dashboard", "no-cluster"],
)
def test_a_run_that_cannot_work_says_why_in_one_line(traffic, tmp_path, flags, status, message):
    result = CliRunner().invoke(main, ["run", str(traffic), str(tmp_path), *flags])
    (line,) = result.stderr.splitlines()
    assert result.exit_code == status
    assert message in line


@pytest.mark.slow
def test_two_runs_at_once_take_turns(traffic, undisturbed, tmp_path):
    command = ORBITRACK, "run", traffic, tmp_path, "--replicas=1"
    with (
        background(*command, stdout=subprocess.PIPE) as one,
        background(*command, stdout=subprocess.PIPE) as two,
    ):
        summaries = sorted(process.communicate()[0] for process in (one, two))
    assert (one.returncode, two.returncode) == (0, 0)
    assert summaries == ["Scenes: 0 done, 2 unchanged\n", "Scenes: 2 done\n"]
    assert contents(tmp_path) == undisturbed


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_the_next_loses_nothing(traffic, undisturbed, tmp_path):
    in_private = "unshare", "--map-root-user", "--mount"
    if not psutil.LINUX or run(*in_private, "true", expect=None).returncode:
        pytest.skip("needs a private mount, for a small disk")
    script = """
        mkdir disk && mount -t tmpfs -o size=64k none disk
        orbitrack run "$1" disk/out --replicas=1; echo "exit $?"
        mount -o remount,size=10m disk
        orbitrack run "$1" disk/out --replicas=1 && cp -r disk/out out
    """
    result = run(*in_private, "sh", "-c", script, "sh", traffic, cwd=tmp_path)
    assert result.stdout.startswith("exit 1\n")
    assert "Error: The disk is full" in result.stderr
    assert "Traceback" not in result.stderr
    assert contents(tmp_path / "out") == undisturbed


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """`nvidia-smi` lists a card with 6 GB free and one with 3 GB."""
    (tmp_path / "bin").mkdir()
    (tool := tmp_path / "bin/nvidia-smi").write_text(
        "#!/bin/sh\necho '0, GPU-a, 6000'; echo '1, GPU-b, 3000'\n"
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tool.parent), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")


@pytest.mark.parametrize(
    ("gigabytes", "visible", "settings", "backoff", "count"),
    [
        (64, "", {}, 0, 16),
        (9, "", {}, 0, 4),
        (1, "", {}, 0, 1),
        (64, "", {}, 2, 4),
        (9, "", {"replicas": 12}, 0, 12),
        (64, None, {}, 0, 3),
        (64, None, {"device": "cpu"}, 0, 16),
        (64, "0", {}, 0, 2),
        (64, "GPU-b", {}, 0, 1),
        (4, None, {}, 0, 2),
    ],
)
def test_replicas_fit_the_cores_and_the_memory_of_host_and_cards(
    two_gpus, monkeypatch, gigabytes, visible, settings, backoff, count
):
    monkeypatch.setattr(local.loky, "cpu_count", lambda: 16)
    monkeypatch.setattr(local, "available_memory", lambda: gigabytes * 2**30)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert local.LocalExecutor(None, Settings(**settings)).size(backoff).wanted == count


@pytest.mark.parametrize(
    ("membership", "limit"),
    [
        ("0::/", "memory.max"),
        ("0::/system.slice/nightly.service", "system.slice/memory.max"),
        ("5:cpu,cpuacct:/docker/1\n4:memory:/docker/1", "memory/memory.limit_in_bytes"),
    ],
    ids=["container", "service", "v1"],
)
def test_a_control_groups_memory_limit_counts(tmp_path, membership, limit):
    files = {
        "proc/self/cgroup": membership,
        "sys/fs/cgroup/memory.max": "max",
        f"sys/fs/cgroup/{limit}": "4096",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert local.available_memory(tmp_path) == 4096


def test_replicas_share_the_cards_by_their_memory(two_gpus, many, tmp_path):
    with held_run(many, tmp_path / "out", replica_env("fake_gpu", FAKE_GPU_GIB=8), replicas=3) as run:
        places = sorted((note["device"], note["gpu"]) for note in run.wait_for_notes(3))
    assert places == [("cuda", "GPU-a"), ("cuda", "GPU-a"), ("cuda", "GPU-b")]


def test_a_gpu_that_torch_cannot_use_is_named_and_stops_only_a_run_that_asked_for_it(
    two_gpus, many, tmp_path
):
    env = replica_env("fake_gpu", FAKE_GPU_ERROR="CUDA error: no kernel image is available")
    log = orbitrack("run", many, tmp_path / "cuda", "--device=cuda", "--replicas=1", env=env, expect=2).stderr
    assert "needs a GPU that torch can use: CUDA error: no kernel image" in log
    with held_run(many, tmp_path / "auto", env, replicas=1) as run:
        assert run.finish() == "Scenes: 12 done"
    assert run.log.count("on the CPU, as torch can't use this machine's GPU: CUDA error: no kernel") == 1
    assert {note["device"] for note in run.notes} == {"cpu"}


@pytest.mark.slow
def test_a_replica_that_hangs_while_it_starts_is_replaced(many, saboteur, tmp_path):
    env = saboteur.env(["hang", "ctypes.dlsym", "mallopt", 1])
    with held_run(many, tmp_path, env, replicas=1, patience=5) as run:
        assert run.finish() == "Scenes: 12 done"
    assert saboteur.strikes == 1


@pytest.mark.slow
def test_idle_replicas_that_died_unnoticed_cost_a_task_no_attempts(many, tmp_path):
    with held_run(many, tmp_path, replicas=ATTEMPTS + 1, only=[f"scene-[0-{ATTEMPTS}]"]) as run:
        *idle, busy = (note["pid"] for note in run.wait_for_notes(ATTEMPTS + 1))
        for pid in idle:
            (tmp_path / f"release-{pid}").touch()
        run.wait_until(lambda: run.log.count("done scene") == ATTEMPTS, "all but one replica to fall idle")
        for pid in *idle, busy:
            psutil.Process(pid).terminate()
        assert run.finish() == f"Scenes: {ATTEMPTS + 1} done"
    assert run.log.count("retrying") == 1


@pytest.mark.slow
def test_a_fork_server_that_dies_as_it_loads_is_replaced(many, saboteur, tmp_path):
    with held_run(many, tmp_path, saboteur.env(["kill", "import", r"^\('numba',", 2]), replicas=1) as run:
        assert run.finish() == "Scenes: 12 done"
    assert saboteur.strikes == 2


@pytest.mark.slow
def test_replicas_start_afresh_where_there_can_be_no_fork_server(traffic, undisturbed, tmp_path):
    (too_long_for_a_socket := tmp_path / ("long" * 30)).mkdir()
    orbitrack("run", traffic, tmp_path / "out", "--replicas=1", env={"TMPDIR": too_long_for_a_socket})
    assert contents(tmp_path / "out") == undisturbed


@pytest.mark.slow
def test_a_module_in_the_working_directory_replaces_no_library(traffic, tmp_path):
    (tmp_path / "cv2.py").write_text("")
    assert orbitrack("run", traffic, "out", "--replicas=1", cwd=tmp_path).stdout == "Scenes: 2 done\n"
