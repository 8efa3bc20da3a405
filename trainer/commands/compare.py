from pathlib import Path

from trainer.analysis.comparison import by_seed, records, table
from trainer.analysis.curves import curves_picture
from trainer.analysis.outputs import check_output, write_picture
from trainer.analysis.runs import find_runs, read_run
from trainer.commands import Result
from trainer.config.commands.compare import CompareConfig
from trainer.system.console import say


def run(config: CompareConfig) -> Result:
    if config.output:
        check_output(Path(config.output), ".png")
    runs = [read_run(folder) for folder in find_runs(config.runs)]
    groups = by_seed(runs)
    if config.output:
        write_picture(Path(config.output), curves_picture(groups, config.curves, config.against))
        say(f"wrote {config.output}")
    return Result(records(runs, groups), table(groups))
