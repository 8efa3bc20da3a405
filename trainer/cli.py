"""argv -> a command and its typed settings; users' mistakes -> one line. Imports no torch."""

import difflib
import importlib
import os
import signal
import sys
import time

from trainer.config.help import help_text
from trainer.config.schema import SCHEMAS
from trainer.system.console import printable, say, show
from trainer.system.environment import adopt_slurm, is_lost_rank, local_rank
from trainer.system.errors import Interrupted, UserError
from trainer.system.processes import owning_process


def split_command(words: list[str]) -> tuple[str, list[str]]:
    if not words or "=" in words[0] or words[0].startswith(("-", "~")):
        return "train", words
    if words[0] not in SCHEMAS:
        close = difflib.get_close_matches(words[0], SCHEMAS, n=1)
        advice = f"did you mean '{close[0]}'?" if close else f"use one of {', '.join(SCHEMAS)}"
        raise UserError(f"'{words[0]}' is not a command; {advice}")
    return words[0], words[1:]


def run(words: list[str]) -> None:
    adopt_slurm()
    command, settings = split_command(words)
    if {"-h", "--help"} & set(settings):
        print(help_text(command))
        return
    from trainer.config.compose import compose  # Hydra takes half a second, which help is spared

    with owning_process():
        for config in compose(command, settings):
            if result := importlib.import_module(f"trainer.commands.{command}").run(config):
                show(result.value, result.lines, config.json)


def main() -> None:
    try:
        run(sys.argv[1:])
    except BrokenPipeError:  # as in `trainer predict ... | head`
        os._exit(128 + signal.SIGPIPE)
    except (UserError, OSError) as error:
        if local_rank():
            # When every rank makes the same mistake, the first reports it and the launcher ends
            # the others during this wait.
            time.sleep(5)
        sys.exit(f"error: {printable(str(error))}")
    except RuntimeError as error:
        if not is_lost_rank(error):
            raise
        sys.exit("error: lost contact with another rank, whose own output has the cause")
    except Interrupted as stop:
        say(stop.message)
        sys.exit(128 + stop.signal_number)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
