"""Builds the simulator's runtime, and starts Python on it. Nothing here imports torch."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NoReturn

_HERE = Path(__file__).resolve().parent
_SITE_PACKAGES = Path(sysconfig.get_path("purelib"))
_CUDA_HEADERS = _SITE_PACKAGES / "nvidia/cu13/include"
_TRITON_HEADERS = _SITE_PACKAGES / "triton/backends/nvidia/include"
# Under the driver's name, the library also answers whoever opens the driver.
_FLAGS = "-std=c++17", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
# A .pth file reaches every child process, whatever its PYTHONPATH. The line names no checkout, so
# several can share an environment, and it does nothing without the runner's variable.
_PTH_LINE = (
    'import os; "SIMGPU_STARTUP" in os.environ'
    ' and __import__("runpy").run_path(os.environ["SIMGPU_STARTUP"], run_name="__main__")\n'
)


class Unavailable(Exception):
    """Why this machine or environment cannot run the simulator."""


def is_simulated() -> bool:
    """Whether this process runs on the simulator."""
    return "simgpu" in sys.modules


def prepare() -> dict[str, str]:
    """Builds what is missing, and returns the environment of a simulated process."""
    _check_machine()
    from . import builds  # it needs fcntl, which not every system has

    sources = sorted((_HERE / "runtime").glob("[a-z]*"))
    headers = _CUDA_HEADERS / "driver_types.h"
    content = [*_FLAGS, *(path.read_text() for path in (*sources, headers))]
    try:
        library = builds.cached("runtime", content, _compile_runtime)
        _install_pth()
    except OSError as error:
        raise Unavailable(error) from error
    if " " in str(library) or ":" in str(library):
        raise Unavailable(f"LD_PRELOAD cannot name {library}; set SIMGPU_BUILDS to a plainer path")
    preloaded = f"{library} {os.environ.get('LD_PRELOAD', '')}".strip()
    return os.environ | {
        "LD_PRELOAD": preloaded,
        "SIMGPU_BUILDS": str(builds.folder()),
        "SIMGPU_STARTUP": str(_HERE / "startup.py"),
    }


def become_python(arguments: list[str], environment: dict[str, str]) -> NoReturn:
    """Replaces this process, so that its signals and its exit status are the program's own."""
    environment = environment | {"SIMGPU_EXCHANGES": _folder_until_exit()}
    os.execve(sys.executable, [sys.executable, *arguments], environment)


def _check_machine() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unavailable("it needs Linux on x86-64")
    if not (_CUDA_HEADERS / "driver_types.h").exists() or not _TRITON_HEADERS.exists():
        raise Unavailable("it needs a CUDA 13 build of PyTorch, with Triton")
    for compiler in ("g++", "gcc"):
        if not shutil.which(compiler):
            raise Unavailable(f"it needs {compiler}, which is not on PATH")


def _compile_runtime(library: Path) -> None:
    # As one unit, the standard library's headers are compiled only once.
    sources = sorted((_HERE / "runtime").glob("*.cpp"))
    unit = "".join(f'#include "{source}"\n' for source in sources)
    includes = f"-I{_CUDA_HEADERS}", f"-I{_TRITON_HEADERS}"
    command = ["g++", *_FLAGS, *includes, "-xc++", "-", "-o", library]
    built = subprocess.run(command, input=unit, text=True, capture_output=True)
    if built.returncode:
        raise Unavailable(f"g++ could not build its runtime:\n{built.stderr}")


def _install_pth() -> None:
    path = _SITE_PACKAGES / "trainer-simgpu.pth"
    if not path.exists() or path.read_text() != _PTH_LINE:
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_text(_PTH_LINE)
        unfinished.replace(path)


def _folder_until_exit() -> str:
    """Makes a temporary folder that is removed when this process ends, even if it is killed."""
    folder = tempfile.mkdtemp(prefix="simgpu-")
    ended, alive = os.pipe()
    # The shell leaves at once, so the job that waits for the pipe is no child of the program.
    script = 'exec 3<&0; (read -r _ <&3; rm -rf -- "$0") &'
    subprocess.run(
        ["sh", "-c", script, folder],
        stdin=ended,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        check=True,
    )
    os.close(ended)
    os.set_inheritable(alive, True)
    return folder
