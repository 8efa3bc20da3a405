"""The two ways a command ends early without a traceback."""

DISTRIBUTION = "convnet-trainer"


class UserError(Exception):
    """Something the user can fix. The message is one line that names the cause and the fix."""


class Diverged(UserError):
    """All ranks raise it together. The message is the cause, a semicolon, and the way to go on."""


class OutOfMemory(UserError):
    pass


class Interrupted(Exception):
    """A signal stopped the command, after its work was saved."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(signal_number, message)
        self.signal_number = signal_number
        self.message = message

    def with_advice(self, advice: str) -> "Interrupted":
        """The message is what happened, a semicolon, and how to go on."""
        return Interrupted(self.signal_number, f"{self.message.partition(';')[0]}; {advice}")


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
