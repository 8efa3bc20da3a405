"""One rank's part in a run: its device, its network, its batches, and then the loop."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from trainer.data.loading.source import BatchSource
from trainer.gpu.decoding.source import open_source
from trainer.parallel.mesh import Mesh
from trainer.system.generators import own_random_state
from trainer.system.hardware import choose_runtime, tuned
from trainer.system.processes import on_stop_signal
from trainer.training import run_folder
from trainer.training.learner import Learner
from trainer.training.loop import Loop
from trainer.training.memory import check_host_memory, explaining_out_of_memory
from trainer.training.monitor import monitoring
from trainer.training.opening import announce
from trainer.training.setup import PreparedRun
from trainer.training.state import Progress
from trainer.training.stepper import Stepper, ready_stepper


def train_rank(mesh: Mesh, run: PreparedRun) -> Progress:
    progress, signals = run.progress(), list[int]()
    with (
        on_stop_signal(signals.append),
        ready_to_train(run, mesh) as (stepper, source),
        run_folder.BackgroundSaver(run.folder) as saver,
    ):
        announce(run, progress.step, stepper, source)
        if mesh.is_leader:
            run_folder.write_config(run.folder, run.config)
        with monitoring(run, progress, source.device, mesh.is_leader) as monitor:
            Loop(run, stepper, source, monitor, saver, progress, signals).train()
    return progress


@contextmanager
def ready_to_train(run: PreparedRun, mesh: Mesh) -> Iterator[tuple[Stepper, BatchSource]]:
    config, computation = run.config, run.computation
    assert computation
    runtime = choose_runtime(config.device, computation.precision)
    data = replace(config.data, decode=computation.decode)
    with ExitStack() as stack:
        stack.enter_context(explaining_out_of_memory(config))
        stack.enter_context(tuned(runtime, config.deterministic, computation.searches))
        stack.enter_context(own_random_state(runtime.device))
        source = stack.enter_context(open_source(run.splits.train, data, runtime.device))
        learner = Learner(run.plan, runtime, mesh, run.initial)
        if run.saved:
            learner.load_state_dict(run.saved.contents())
        # The whole network's weights and momentum are not needed again.
        run.initial, run.saved = {}, None
        if config.epochs:
            check_host_memory(learner, run.sampler.crop)
        stepper = ready_stepper(learner, computation.execution, run.sampler.crops())
        yield stack.enter_context(closing(stepper)), source
