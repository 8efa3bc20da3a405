"""The simulator shows the mistakes that a card shows, and passes the mended code."""

import subprocess
import sys

import pytest
import torch

pytestmark = pytest.mark.usefixtures("simulator")

# Enough that the default stream's priority is drawn again many times. With one priority throughout,
# a run in which it is the lowest would never lose a race.
TRIES = 600


def is_ever_wrong(is_right):
    """A race shows by chance, so the program runs several times."""
    return not all(is_right() for _ in range(TRIES))


@pytest.mark.parametrize("waits", [True, False])
def test_a_missing_stream_wait(waits):
    def is_right():
        x = torch.zeros(8, device="cuda")
        side = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            x += 1
        if waits:
            torch.cuda.current_stream().wait_stream(side)
        total = x.sum()
        torch.cuda.synchronize()
        return total.item() == 8

    assert is_ever_wrong(is_right) != waits


@pytest.mark.parametrize("records", [True, False])
def test_memory_reused_without_record_stream(records):
    def is_right():
        x = torch.ones(128, device="cuda")
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            total = x.sum()
        if records:
            x.record_stream(side)
        del x
        torch.zeros(128, device="cuda")
        torch.cuda.synchronize()
        return total.item() == 128

    assert is_ever_wrong(is_right) != records


@pytest.mark.parametrize("waits", [True, False])
def test_a_pinned_buffer_refilled_too_soon(waits):
    def is_right():
        host = torch.ones(8).pin_memory()
        on_card = host.to("cuda", non_blocking=True)
        if waits:
            torch.cuda.current_stream().record_event().synchronize()
        host.zero_()
        return on_card.sum().item() == 8

    assert is_ever_wrong(is_right) != waits


@pytest.mark.parametrize("waits", [True, False])
def test_a_race_inside_a_graph(waits):
    x = torch.zeros(8, device="cuda")
    # Streams come from a pool for each priority, and this must not be the capture's own.
    side = torch.cuda.Stream(priority=-1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            x.fill_(1)
        if waits:
            main.wait_stream(side)
        total = x.sum()
        main.wait_stream(side)
        x.zero_()

    def is_right():
        graph.replay()
        return total.item() == 8

    assert is_ever_wrong(is_right) != waits


def test_a_stream_that_sleeps_loses_every_race():
    for _ in range(12):
        x = torch.zeros(8, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(1)
            x += 1
        early = x.sum()
        torch.cuda.synchronize()
        assert (early.item(), x.sum().item()) == (0, 8)


def test_a_replay_draws_what_eager_code_draws():
    x = torch.ones(64, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = torch.dropout(x, 0.5, True)
    torch.manual_seed(1)
    eager = [torch.dropout(x, 0.5, True) for _ in range(2)]
    torch.manual_seed(1)
    for expected in eager:
        graph.replay()
        assert replayed.equal(expected)
    assert not eager[0].equal(eager[1])


def test_a_tensor_on_the_wrong_device_is_refused():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(8, device="cuda") + torch.ones(8)


def test_memory_runs_out():
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 40, device="cuda")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("read_back_in_a_capture", "not permitted when stream is capturing"),
        ("select_by_a_mask_in_a_capture", "not permitted when stream is capturing"),
        ("leave_a_stream_unjoined", "unjoined"),
        ("store_past_the_end", "illegal memory access"),
    ],
)
def test_what_a_card_refuses(mistake, words):
    command = [sys.executable, "-m", "tests.simgpu.fatal_mistakes", mistake]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode != 0
    assert words in ended.stderr
