"""The command line: words -> printed results, and a mistake -> one line. Imports no torch."""

import difflib
import gc
import importlib
import json
import os
import signal
import sys
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from trainer.commands import Result, run_command
from trainer.config.schema import SCHEMAS
from trainer.system.console import is_first_rank, printable, say_last, survive_closed_stderr
from trainer.system.environment import adopt_slurm, is_lost_rank, local_rank
from trainer.system.errors import Interrupted, UserError, is_out_of_memory, summary_of
from trainer.system.processes import owning_process
from trainer.system.signals import end_on_second_interrupt, stop_when_orphaned


def split_command(words: list[str]) -> tuple[str, list[str]]:
    if not words or "=" in words[0] or words[0].startswith(("-", "~")):
        return "train", words
    first = words[0]
    if first in SCHEMAS:
        return first, words[1:]
    if first.endswith((".yaml", ".yml")):
        advice = f"a file of settings is given as config={first}"
    elif close := difflib.get_close_matches(first, SCHEMAS, n=1):
        advice = f"did you mean '{close[0]}'?"
    else:
        advice = f"use one of {', '.join(SCHEMAS)}"
    raise UserError(f"'{first}' is not a command", advice)


def run(words: list[str]) -> None:
    command, settings = split_command(words)
    if {"-h", "--help", "--help-all"} & set(settings):
        from trainer.config.help import help_text

        print(help_text(command, lists_all="--help-all" in settings), flush=True)
        return
    adopt_slurm()
    with owning_process():
        _run(command, settings)


@cache
def _import_hydra() -> None:
    """It is slow, so --help is spared it. The collector need never look at what it makes."""
    gc.disable()
    importlib.import_module("trainer.config.compose")
    gc.freeze()
    gc.enable()


def _run(command: str, words: list[str]) -> None:
    _import_hydra()
    from trainer.config.arguments import parse_arguments
    from trainer.config.compose import compose_jobs
    from trainer.config.jobs import jobs_of

    arguments = parse_arguments(words)
    jobs = jobs_of(command, arguments, {})
    if arguments.prints_settings:
        from trainer.commands.printing import settings_text

        texts = [settings_text(job, arguments.package) for job in jobs.each]
        print("---\n".join(texts), end="", flush=True)
        return
    configs = compose_jobs(jobs.each)
    if len(configs) == 1:
        _print_result(configs[0], run_command(command, configs[0]))
        return
    from trainer.sweep import run_sweep

    run_folders, failures = [], []
    for config, outcome in run_sweep(command, configs, jobs.at_once):
        if isinstance(outcome, Exception):
            failures.append(outcome)
            continue
        _print_result(config, outcome)
        if outcome and command == "train" and not config.json:
            run_folders.append(Path(outcome.value["output"]))
    if len(run_folders) > 1 and is_first_rank():
        from trainer.analysis.comparison import comparison_table

        _print_lines(["", *comparison_table(run_folders)])
    if failures:
        raise failures[0]


def _print_result(config: Any, result: Result | None) -> None:
    if not (result and is_first_rank()):
        return
    if config.json:
        print(json.dumps(result.value), flush=True)
    else:
        _print_lines(result.lines)


def _print_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)), flush=True)


def main() -> None:
    survive_closed_stderr()
    end_on_second_interrupt()
    stop_when_orphaned()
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
        if is_out_of_memory(error):
            sys.exit(f"error: {summary_of(error)}")
        if not is_lost_rank(error):
            raise
        sys.exit("error: lost contact with another rank, whose own output has the cause")
    except Interrupted as stop:
        say_last(str(stop))
        sys.exit(128 + stop.signal_number)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
