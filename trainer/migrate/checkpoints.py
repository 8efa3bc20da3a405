"""The checkpoints and metrics of formats 1 and 2, as today's code would have saved the same run."""

from typing import Any

from trainer.migrate.settings import upgraded_request, upgraded_settings


def upgraded_checkpoint(contents: dict[str, Any]) -> dict[str, Any]:
    version, settings = contents["format"], contents["config"]
    if version > 2:
        return contents
    upgraded = {"data_record": {}, **contents, "config": upgraded_settings(settings, version)}
    if version == 1:
        mirrors = settings["augment"]["flip"] != "none"
        upgraded["preprocessing"] = contents["preprocessing"] | {"mirrors": mirrors}
    if "progress" in contents:
        upgraded["request"] = upgraded_request(settings, contents.get("given"))
        upgraded["code"] = {}
    return upgraded


def with_seconds(history: list[dict[str, Any]], batch_size: int) -> list[dict[str, Any]]:
    """Format 1 recorded only the rate of training, which leaves validation out of the time."""
    lines, steps_before = [], 0
    for line in history:
        seconds = (line["step"] - steps_before) * batch_size / line["images_per_second"]
        lines.append({"seconds": seconds} | line)
        steps_before = line["step"]
    return lines
