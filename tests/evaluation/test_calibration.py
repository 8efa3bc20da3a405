import csv
from pathlib import Path

import pytest

from tests.photos import write_classes
from tests.runs import SMALL


def test_calibration_and_thresholds_follow_from_each_images_answer(trainer, backbone):
    write_classes(Path("set/val"), ["blue", "red", "green"], 9, seed=7)
    words = f"checkpoint={backbone}", "data.root=set", "data.workers=0", SMALL[-2]
    result = trainer("eval", *words, "output=report")

    def table(name):
        return list(csv.DictReader(Path("report", name).read_text().splitlines()))

    answers = [(float(row["probability"]), int(row["correct"])) for row in table("per_image.csv")]
    gaps = [
        sum(sure - right for sure, right in answers if low < 15 * sure <= low + 1)
        for low in range(15)
    ]
    assert result["calibration_error"] == pytest.approx(100 * sum(map(abs, gaps)) / 27, abs=0.01)
    assert result["confidence"] == pytest.approx(100 * sum(a for a, _ in answers) / 27, abs=0.01)
    for row in table("thresholds.csv"):
        kept = [right for sure, right in answers if sure >= float(row["threshold"])]
        expected = len(kept), 100 * len(kept) / 27, 100 * sum(kept) / len(kept)
        got = [float(row[key]) for key in ("images", "answered", "top1")]
        assert got == pytest.approx(expected, abs=0.01)
    assert len({row["images"] for row in table("thresholds.csv")}) > 1
