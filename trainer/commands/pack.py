from pathlib import Path

from trainer.commands import Result
from trainer.config.commands.pack import PackConfig
from trainer.data.dataset import data_folders
from trainer.data.fitting.decoding import measure_decoding
from trainer.data.loading.workers import Workers
from trainer.data.pack.encoding import Encoding
from trainer.data.pack_writer import PackWriter, format_bytes
from trainer.data.splits import open_for_packing
from trainer.system.files import refuse_inside


def run(config: PackConfig) -> Result:
    folder = Path(config.output)
    refuse_inside(folder, data_folders(config.data))
    splits = open_for_packing(config.data)
    decoding = measure_decoding(next(iter(splits.values())), config.data.alpha)
    settings = config.short_side, config.format, config.quality, config.shrink_val
    encoding = Encoding(*settings, decoding)
    with Workers(config.data.workers) as workers:
        writer = PackWriter(folder, encoding, workers, config.data.max_unreadable)
        manifest = writer.write(splits)
    images = manifest["images"]
    unreadable = manifest["unreadable"]
    size = sum(manifest["bytes"].values())
    counts = " and ".join(f"{count:,} {split}" for split, count in images.items())
    lines = [f"packed {counts} images into {folder} ({format_bytes(size)})"]
    lines += [f"unreadable: {path}" for path in unreadable]
    result = {"output": str(folder), "images": images, "bytes": size, "unreadable": unreadable}
    return Result(result, lines)
