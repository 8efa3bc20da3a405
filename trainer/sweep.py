"""Running a sweep's jobs. One that fails does not stop the others."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from trainer.commands import Result, run_command
from trainer.config.setting import spelled
from trainer.system.console import say
from trainer.system.environment import job_variables, launched_ranks
from trainer.system.errors import Diverged, Interrupted, UserError
from trainer.system.plugins import import_plugins, imported_plugins
from trainer.system.processes import Child, on_stop_signal, usable_cores
from trainer.system.registry import local_parts

# A process takes seconds to start, which only these commands repay with a clean card and state.
_IN_OWN_PROCESS = ("train", "kfold", "bench")

Outcome = Result | Exception | None


def run_sweep(command: str, configs: Sequence[Any], at_once: int) -> Iterator[tuple[Any, Outcome]]:
    """Each job's config and outcome, in order. A failure has been reported, and names its job."""
    local = local_parts(part for config in configs for part in getattr(config, "parts", ()))
    if at_once > 1 and launched_ranks():
        raise UserError(
            "under torchrun or srun the jobs run in turn", "remove hydra/launcher=joblib"
        )
    if at_once > 1 and local:
        raise UserError(
            f"{local[0]} was registered in this process, so others cannot use it",
            "move it to a file and add plugins=FILE, or remove hydra/launcher=joblib",
        )
    stays_here = local or launched_ranks() or (at_once == 1 and command not in _IN_OWN_PROCESS)
    jobs = _Jobs(command, configs, min(at_once, len(configs)))
    outcomes = map(jobs.run_here, configs) if stays_here else jobs.run_in_children()
    stop = None
    for config, outcome in zip(configs, outcomes, strict=True):
        if isinstance(outcome, Interrupted):
            # A job's own advice names its folder, in which the sweep would start afresh.
            say(f"{jobs.heading(config)}: {outcome.cause}")
            stop = outcome.signal_number
            continue
        if isinstance(outcome, Exception):
            say(f"{jobs.heading(config)}: {str(outcome).strip().splitlines()[-1]}")
        if isinstance(outcome, UserError):
            outcome = type(outcome)(f"{jobs.heading(config)}: {outcome.cause}", outcome.advice)
        yield config, outcome
    if stop := stop or jobs.stop:
        advice = "resume= with a job's run folder continues that job"
        if "output" in configs[0].request.keys:
            advice = "the same command continues the sweep"
        raise Interrupted(stop, "the sweep was stopped", advice)


class _Jobs:
    def __init__(self, command: str, configs: Sequence[Any], at_once: int) -> None:
        self.command = command
        self.configs = configs
        self.at_once = at_once
        self.children: list[Child] = []
        self.stop: int | None = None
        self.is_closed = False

    def heading(self, config: Any) -> str:
        job = config.request.job
        swept = [
            f"{key}={spelled(value)}"
            for key, value in job.typed.items()
            if any(other.request.job.typed.get(key) != value for other in self.configs)
        ]
        return " ".join([f"job {job.number + 1} of {len(self.configs)}", *swept])

    def run_here(self, config: Any) -> Outcome:
        if self.stop:
            return None
        say(self.heading(config))
        try:
            return run_command(self.command, config)
        except Interrupted as stop:
            self.stop = stop.signal_number
            return stop
        except UserError as error:
            if launched_ranks() and not isinstance(error, Diverged):
                raise  # the other ranks may not know of it
            return error

    def run_in_children(self) -> Iterator[Outcome]:
        with on_stop_signal(self._forward), ThreadPoolExecutor(self.at_once) as threads:
            try:
                yield from threads.map(self._run_in_child, self.configs)
            finally:
                self.is_closed = True
                for child in self.children:
                    child.process.kill()

    def _run_in_child(self, config: Any) -> Outcome:
        if self.stop or self.is_closed:
            return None
        say(self.heading(config))
        variables = (
            job_variables(max(1, usable_cores() // self.at_once)) if self.at_once > 1 else {}
        )
        child = Child(f"job {config.request.job.number + 1}", variables)
        self.children.append(child)
        try:
            if self.stop or self.is_closed:  # it came while the child was starting
                return None
            child.call(import_plugins, imported_plugins())
            child.result()
            child.call(_whole_result, self.command, config)
            return child.result()
        except Exception as error:
            return error
        finally:
            child.close()

    def _forward(self, signal_number: int) -> None:
        self.stop = signal_number
        for child in self.children:
            with suppress(ProcessLookupError):
                child.process.send_signal(signal_number)


def _whole_result(command: str, config: Any) -> Result | None:
    result = run_command(command, config)
    return result and Result(result.value, list(result.lines))
