"""poolcli leaves the process as it found it, and outlives its kernel cache."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from poolcli.opencl import selection
from poolcli.opencl.device import cache, driver, private
from tests.support.command import environment

needs_private = pytest.mark.skipif(private.instance() is None, reason="needs the bundled PoCL and glibc")
START = """
import ctypes, os, shutil, sys, threading, numpy as np, poolcli
from poolcli.opencl import choice
from poolcli.opencl.device import private
from poolcli.opencl.selection import open_device
x, op = np.arange(64, dtype=np.float32).reshape(8, 8), poolcli.Pool("max", 2, 2)
def pool(x=x):
    assert np.array_equal(poolcli.forward(x, op, device="cpu"), x[1::2, 1::2])
"""
OTHER_CODE = """
import pyopencl as cl
def seen():
    devices = [(each.name, each.type) for platform in cl.get_platforms() for each in platform.get_devices()]
    default = [(each.name, each.max_compute_units) for each in cl.Context().devices]
    return devices, default, os.environ.get("POCL_DEVICES")
"""


def printed(script, **variables):
    ended = subprocess.run(
        [sys.executable, "-c", START + script], env=environment(**variables), capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.splitlines()


@needs_private
def test_other_code_sees_the_same_devices_with_poolcli_or_without():
    use = "pool(); assert open_device('cpu').runtime.in_calling_thread; "
    scripts = ["print(seen())", use + "print(seen())", "seen(); " + use + "print(seen())"]
    without, *others = (printed(OTHER_CODE + script) for script in scripts)
    assert others == [without, without]


def test_the_queue_is_on_a_device_that_other_code_sees():
    script = OTHER_CODE + "pool(); device = poolcli.queue('cpu').device; print(device.platform in cl.get_platforms())"
    assert printed(script) == ["True"]


@needs_private
@pytest.mark.slow
def test_the_private_driver_builds_in_threads_that_come_and_go(tmp_path):
    """Its C library shares each thread's slots for keys with ours, so it must never make a key."""
    script = """
pool()
choice.BUILD_SECONDS, done = 0, []
def work(size):
    done.append(pool(np.arange(size * size, dtype=np.float32).reshape(size, size)))
threads = [threading.Thread(target=work, args=(size,)) for size in (4, 6, 10)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
private.instance()._library.pthread_key_create(ctypes.byref(key := ctypes.c_uint(99)), None)
print(len(done), key.value)
"""
    assert printed(script, POCL_CACHE_DIR=tmp_path) == ["3 0"]


def test_a_fork_disturbs_neither_process():
    script = """
import warnings
pool()
if (child := os.fork()) == 0:
    warnings.simplefilter("ignore")
    print(poolcli.forward(x, op).sum(), flush=True)
    sys.exit()
print(os.waitpid(child, 0)[1]); pool()
"""
    assert printed(script) == ["576.0", "0"]


def test_a_device_is_found_wherever_its_driver_lists_it(monkeypatch):
    report = selection.choose("cpu", selection._survey())
    other = type(
        "Device", (), {"name": "another", "driver_version": "1", "platform": type("Platform", (), {"name": "P"})}
    )
    devices = driver.list_devices()
    monkeypatch.setattr(driver, "list_devices", lambda: [other, *devices])
    assert selection._runtime.__wrapped__(report, False).name == report.name


SPOILERS = {
    "gone": "shutil.rmtree(kernels)",
    "a file": "shutil.rmtree(kernels); open(kernels, 'w')",
    "full": "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))",
}


@pytest.mark.slow
@pytest.mark.parametrize("state", SPOILERS)
def test_a_job_goes_on_when_the_cache_cannot_take_its_build(tmp_path, state):
    script = f"""
import warnings
kernels, choice.BUILD_SECONDS = os.environ["POCL_CACHE_DIR"], 0.001
pool(x[:4])
{SPOILERS[state]}
for _ in range(5000):
    pool()
with warnings.catch_warnings(record=True) as caught:
    print(poolcli.forward(x.astype(np.int16), op).sum(), len(caught))
"""
    assert printed(script, POCL_CACHE_DIR=tmp_path / "kernels") == ["576 0" if state == "gone" else "576 1"]


@pytest.mark.slow
def test_a_larger_launch_is_not_compiled_into_a_full_cache(tmp_path):
    script = f"""
import warnings
pool()
{SPOILERS["full"]}
with warnings.catch_warnings(record=True) as caught:
    print(poolcli.forward(np.ones((512, 512), np.float32), op).sum(), len(caught))
"""
    assert printed(script, POCL_CACHE_DIR=tmp_path / "kernels", POOLCLI_KERNELS="general") == ["65536.0 1"]


@pytest.mark.slow
def test_a_job_goes_on_when_the_cache_of_pyopencl_is_gone(tmp_path):
    script = """
choice.BUILD_SECONDS = 0.001
pool(x[:4])
shutil.rmtree(os.environ["XDG_CACHE_HOME"])
for _ in range(5000):
    pool()
print("done")
"""
    assert printed(script, XDG_CACHE_HOME=tmp_path / "cache") == ["done"]


@needs_private
@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/thread-self/children"), reason="needs a list of child processes")
def test_ctrl_c_does_not_kill_the_linker(tmp_path):
    """A terminal signals the whole process group, and so the linkers that both devices start here."""
    command = [sys.executable, "-c", START + "open_device('cpu'); print(flush=True); pool()"]
    settings, signalled = environment(POCL_CACHE_DIR=tmp_path / "kernels"), set()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=settings) as process:
        process.stdout.readline()
        while process.poll() is None:
            with contextlib.suppress(OSError):
                for children in Path(f"/proc/{process.pid}/task").glob("*/children"):
                    for child in map(int, children.read_text().split()):
                        os.kill(child, signal.SIGINT)
                        signalled.add(child)
            time.sleep(0.001)
    assert signalled and process.returncode == 0


def test_the_oldest_builds_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    monkeypatch.setattr(cache, "MOST_BUILDS", 2)
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    for age, name in enumerate(
        ["AB/new/last_accessed", "CD/recent/last_accessed", "AB/old/last_accessed", "tempfile_1"]
    ):
        (path := tmp_path / "kernels" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (time.time() - 1000 * age,) * 2)
    kernels = cache.of_private_pocl()
    assert sorted(path.name for path in kernels.glob("*/*")) == ["new", "recent"]
    assert not (kernels / "tempfile_1").exists()
