"""Starting a program on the simulator, and what that leaves behind."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.simgpu import runner

pytestmark = pytest.mark.usefixtures("simulator")

ROOT = Path(__file__).parents[2]


def python(*arguments, **variables):
    """Runs Python as from a plain shell, outside the simulator that these tests run on."""
    own = "LD_PRELOAD", "SIMGPU_STARTUP", "SIMGPU_EXCHANGES"
    environment = {name: value for name, value in os.environ.items() if name not in own}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True)


def test_only_the_runner_turns_the_simulator_on():
    program = "import sys; print('simgpu' in sys.modules)"
    assert python("-c", program).stdout == "False\n"
    assert python("-m", "tests.simgpu", "-c", program).stdout == "True\n"


def test_a_child_gets_the_cards_that_it_is_started_with():
    program = """
import torch
for device in range(torch.cuda.device_count()):
    card = torch.cuda.get_device_properties(device)
    print(card.name, card.total_memory >> 20)
"""
    cards = {"SIMGPU_COUNT": "2", "SIMGPU_CAPABILITY": "89,75", "SIMGPU_MEMORY_MB": "7600"}
    # It need not be able to import the tests.
    environment = os.environ | cards | {"SIMGPU_DRY": "1", "PYTHONPATH": ""}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.splitlines() == ["simulated sm_89 (dry) 7600", "simulated sm_75 (dry) 7600"]


def test_a_program_that_is_killed_leaves_nothing_in_the_temporary_folder(tmp_path):
    program = """
import os, pathlib, signal
litter = pathlib.Path(os.environ["SIMGPU_EXCHANGES"], "unread")
litter.touch()
print(litter, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    ended = python("-m", "tests.simgpu", "-c", program, TMPDIR=str(tmp_path))
    assert ended.returncode == -signal.SIGKILL
    assert Path(ended.stdout.strip()).is_relative_to(tmp_path)
    deadline = time.monotonic() + 30
    while any(tmp_path.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_library_is_built_once_for_each_content_even_by_several_at_once(tmp_path, monkeypatch):
    from tests.simgpu import builds  # it needs fcntl, which not every system has

    monkeypatch.setenv("SIMGPU_BUILDS", str(tmp_path))
    built = []

    def library_of(content):
        def build(path):
            built.append(content)
            path.write_text("half")
            time.sleep(0.1)
            path.write_text(content)

        return builds.cached("library", [content], build).read_text()

    contents = ["one", "one", "two", "one"]
    with ThreadPoolExecutor(len(contents)) as pool:
        assert list(pool.map(library_of, contents)) == contents
    assert sorted(built) == ["one", "two"]


def test_an_environment_without_cuda_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "_CUDA_HEADERS", tmp_path)
    with pytest.raises(runner.Unavailable, match="CUDA 13 build of PyTorch"):
        runner.prepare()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("in_ci", "status", "outcome"), [("", 0, "1 skipped"), ("true", 1, "1 error")]
)
def test_without_a_compiler_gpu_tests_skip_and_in_ci_fail(in_ci, status, outcome):
    test = f"{Path(__file__).with_name('test_mistakes.py')}::test_memory_runs_out"
    ended = python("-m", "tests.gpu", test, PATH="", CI=in_ci, CUDA_VISIBLE_DEVICES="")
    assert ended.returncode == status
    summary = ended.stdout.partition("test session starts")[2]
    assert "it needs g++" in summary
    assert outcome in summary


def test_a_graphs_cost_is_estimated_from_the_log():
    program = """
import torch
x = torch.empty(2000, 2000, device="cuda")
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    x @ x.neg()
"""
    ended = python("-m", "tests.simgpu", "-c", program, SIMGPU_DRY="1", SIMGPU_LOG="log")
    assert ended.returncode == 0, ended.stderr
    kernels = {name: rest for name, *rest in json.loads(Path("log").read_text())["graph"]}
    assert kernels["neg"] == [32e6, 0]
    assert kernels["mm"] == [48e6, 16e9]
    lines = python(ROOT / "scripts/step_cost.py", "log").stdout.splitlines()
    milliseconds = {line.split()[-1]: line.split()[0] for line in lines if " kernels " in line}
    assert (milliseconds["neg"], milliseconds["mm"]) == ("0.01", "0.04")
