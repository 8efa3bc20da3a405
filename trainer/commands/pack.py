from pathlib import Path

from trainer.config.commands.pack import PackConfig
from trainer.data.dataset import find_root
from trainer.data.loading.workers import Workers
from trainer.data.pack.pack_writer import Encoding, PackWriter, format_bytes
from trainer.data.splits import open_for_packing
from trainer.system.console import show
from trainer.system.files import refuse_inside


def run(config: PackConfig) -> None:
    folder = Path(config.output)
    refuse_inside(folder, find_root(config.data))
    encoding = Encoding(config.short_side, config.format, config.quality, config.shrink_val)
    with Workers(config.data.workers) as workers:
        splits = open_for_packing(config.data)
        manifest = PackWriter(folder, encoding, workers, config.data.max_unreadable).write(splits)
    images, size, unreadable = (
        manifest["images"],
        sum(manifest["bytes"].values()),
        manifest["unreadable"],
    )
    counts = " and ".join(f"{count:,} {split}" for split, count in images.items())
    lines = [f"packed {counts} images into {folder} ({format_bytes(size)})"]
    lines += [f"unreadable: {path}" for path in unreadable]
    result = {"output": str(folder), "images": images, "bytes": size, "unreadable": unreadable}
    show(result, lines, config.json)
