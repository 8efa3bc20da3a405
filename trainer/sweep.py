"""Running a command's jobs: in turn in this process, or side by side under joblib."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from trainer.commands import Result, run_command
from trainer.config.setting import spelled
from trainer.system.console import say
from trainer.system.environment import job_variables, launched_ranks
from trainer.system.errors import Diverged, Interrupted, UserError
from trainer.system.plugins import import_plugins, imported_plugins
from trainer.system.processes import Child, on_stop_signal, usable_cores


def run_jobs(
    command: str, configs: Sequence[Any], n_jobs: int | None
) -> Iterator[tuple[Any, Result | None]]:
    """Each job's config and result, in order."""
    if n_jobs is not None:
        yield from _SideBySide(command, configs).run(n_jobs)
        return
    if len(configs) == 1:
        yield configs[0], run_command(command, configs[0])
        return
    diverged = []
    for config in configs:
        say(_heading(config, configs))
        try:
            yield config, run_command(command, config)
        except Interrupted as stop:
            raise _as_part_of_the_sweep(stop, config) from None
        except Diverged as error:  # a sweep over rates is bound to meet one that is too high
            diverged.append(f"{_heading(config, configs)}: {error}")
            say(diverged[-1])
    if diverged:
        raise Diverged(diverged[0])


def _as_part_of_the_sweep(stop: Interrupted, config: Any) -> Interrupted:
    """A job's own advice names its folder, in which the sweep would start afresh."""
    if "output" in config.given.keys:
        return stop.with_advice("the same command continues the sweep")
    return stop.with_advice("resume= with its run folder continues this job alone")


def _heading(config: Any, configs: Sequence[Any]) -> str:
    job = config.given.job
    swept = [
        f"{key}={spelled(value)}"
        for key, value in job.typed.items()
        if any(other.given.job.typed.get(key) != value for other in configs)
    ]
    return " ".join([f"job {job.number + 1} of {len(configs)}", *swept])


def _run_in_child(command: str, config: Any, plugins: list[str]) -> Result | None:
    import_plugins(plugins)
    result = run_command(command, config)
    return result and Result(result.value, list(result.lines))


class _SideBySide:
    """joblib schedules the jobs, and each runs in a `Child`.

    joblib's own processes would be killed in the middle of a save when the first job stops.
    """

    def __init__(self, command: str, configs: Sequence[Any]) -> None:
        self.command = command
        self.configs = configs
        self.children: list[Child] = []
        self.stop: int | None = None
        self.is_closed = False

    def run(self, n_jobs: int) -> Iterator[tuple[Any, Result | None]]:
        import joblib

        if launched_ranks():
            raise UserError(
                "under torchrun or srun the jobs run in turn; remove hydra/launcher=joblib"
            )
        workers = min(joblib.effective_n_jobs(n_jobs), len(self.configs))
        cores = max(1, usable_cores() // workers)
        calls = (joblib.delayed(self._outcome)(config, cores) for config in self.configs)
        try:
            with on_stop_signal(self._forward):
                outcomes = joblib.Parallel(workers, backend="threading", batch_size=1)(calls)
        finally:
            self.is_closed = True
            for child in self.children:
                child.process.kill()
        failures = []
        for config, outcome in zip(self.configs, outcomes, strict=True):
            if isinstance(outcome, Exception):
                failures.append((config, outcome))
            elif outcome:
                yield config, outcome
        self._report(failures)

    def _outcome(self, config: Any, cores: int) -> Result | Exception | None:
        """A failure is returned and not raised, so that the other jobs go on."""
        if self.stop or self.is_closed:
            return None
        say(_heading(config, self.configs))
        child = Child(f"job {config.given.job.number + 1}", job_variables(cores))
        self.children.append(child)
        try:
            if self.stop or self.is_closed:  # it came while the child was starting
                return None
            child.call(_run_in_child, self.command, config, imported_plugins())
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

    def _report(self, failures: list[tuple[Any, Exception]]) -> None:
        for config, error in failures:
            message = str(error)
            if isinstance(error, Interrupted):
                message = _as_part_of_the_sweep(error, config).message
            say(f"{_heading(config, self.configs)}: {message.strip().splitlines()[-1]}")
        if self.stop:
            raise Interrupted(self.stop, "the sweep was stopped")
        if failures:
            raise failures[0][1]
