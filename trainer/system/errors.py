"""The two ways a command ends early without a traceback."""

DISTRIBUTION = "convnet-trainer"


class UserError(Exception):
    """Something the user can fix. Its message is one line: the cause, and then any advice."""

    def __init__(self, cause: str, advice: str | None = None) -> None:
        super().__init__(cause, advice)
        self.cause = cause
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.cause}; {self.advice}" if self.advice else self.cause


class NotFinite(UserError):
    """A network gave infinite or NaN outputs."""

    def __init__(self, *_: str) -> None:
        super().__init__("the network's outputs are not finite", "check the weights and precision=")


class Diverged(UserError):
    """The loss or the weights are not finite. All ranks raise it together."""


class OutOfMemory(UserError):
    """The work does not fit the device."""


class Interrupted(Exception):
    """A signal stopped the command, after its work was saved."""

    def __init__(self, signal_number: int, cause: str, advice: str) -> None:
        super().__init__(signal_number, cause, advice)
        self.signal_number = signal_number
        self.cause = cause
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.cause}; {self.advice}"


def missing_extra(purpose: str, extra: str) -> UserError:
    return UserError(f"{purpose} needs the {extra} extra: pip install '{DISTRIBUTION}[{extra}]'")


def summary_of(error: Exception) -> str:
    """Another library's error as a phrase for a message."""
    first_line = next(filter(None, str(error).splitlines()), "")
    return f"{type(error).__name__}: {first_line[:200]}"


def is_out_of_memory(error: Exception) -> bool:
    """PyTorch's allocators, cuBLAS and cuDNN each say so in their own words."""
    phrases = ("out of memory", "can't allocate memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
