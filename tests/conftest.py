import io
import json
import os
import signal
from contextlib import redirect_stdout
from pathlib import Path

# Before torch is imported: the tests run side by side, and spinning threads would starve them.
os.environ["OMP_NUM_THREADS"] = "1"
# Under nohup, the runs that the tests start would inherit its deafness to SIGHUP.
signal.signal(signal.SIGHUP, signal.SIG_DFL)

import hypothesis
import pytest
import torch

from tests.photos import write_classes
from tests.released import COMMITS, Released
from tests.runs import SMALL, TINY
from tests.simgpu.runner import is_simulated
from trainer import cli

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

GPU_TESTS = Path(__file__).with_name("gpu"), Path(__file__).with_name("simgpu")


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(folder) for folder in GPU_TESTS):
        item.add_marker("gpu")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Without a device a GPU test skips, but CI must not pass without having run it."""
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        advice = "there is no card; `make test-gpu` runs this test on the simulator"
        reason = os.environ.get("TRAINER_TEST_NO_GPU", advice)
        if os.environ.get("CI") == "true":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


@pytest.fixture(scope="session")
def simulator():
    """For a test that plants hardware or a fault, as only the simulator can."""
    if not is_simulated():
        pytest.skip("it needs the simulator, and this is a real card")


@pytest.fixture(scope="session")
def ampere():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("the kernels need compute capability 8.0")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    shared = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", str(shared / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent))


@pytest.fixture(scope="session")
def trainer():
    """Runs a command in this process and returns its JSON result."""

    def run(*words):
        with redirect_stdout(io.StringIO()) as printed:
            cli.run([*map(str, words), "json=true"])
        return json.loads(printed.getvalue())

    return run


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes of 8 training and 3 validation photos. Do not change it."""
    root = tmp_path_factory.mktemp("photos")
    write_classes(root / "train", ["blue", "green", "red"], 8)
    write_classes(root / "val", ["blue", "green", "red"], 3, seed=1)
    return root


@pytest.fixture(scope="session")
def finished_run(private_cache, tmp_path_factory, trainer, photos):
    """`TINY`, trained on `photos` without a break. Do not change it."""
    folder = tmp_path_factory.mktemp("run")
    trainer(*TINY, f"data.root={photos}", f"output={folder}")
    return folder


@pytest.fixture(scope="session")
def backbone(private_cache, tmp_path_factory, trainer, photos):
    """`SMALL`, trained on `photos`. Do not change it."""
    folder = tmp_path_factory.mktemp("backbone")
    trainer(*SMALL, f"data.root={photos}", "epochs=6", "log=[]", f"output={folder}")
    return folder


@pytest.fixture(scope="session")
def released(private_cache, tmp_path_factory):
    """Runs a command with the code of version 0.1.0, and returns its JSON result."""
    return Released(tmp_path_factory.mktemp("released"), 1)


@pytest.fixture(scope="session", params=COMMITS, ids="format {}".format)
def each_release(request, private_cache, tmp_path_factory):
    """As `released`, for each version whose files users have."""
    return Released(tmp_path_factory.mktemp("released"), request.param)


@pytest.fixture(scope="session")
def real_data():
    if "TRAINER_TEST_DATA" not in os.environ:
        pytest.skip("TRAINER_TEST_DATA does not name the folder of real photos")
    return Path(os.environ["TRAINER_TEST_DATA"])


@pytest.fixture(scope="session")
def awkward_files(real_data):
    notes = ".txt", ".md", ".ijg", ".README", ".LICENSE"
    paths = [path for path in (real_data / "odd").rglob("*.*") if path.suffix not in notes]
    assert len(paths) > 200
    return paths


@pytest.fixture(scope="session")
def published_weights(private_cache):
    from trainer.system.errors import UserError
    from trainer.weights.pretrained import pretrained

    try:
        return pretrained("inceptionv3")
    except UserError as error:
        pytest.skip(str(error))
