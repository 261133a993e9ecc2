"""The errors that users see."""

ONLY_SCORES = "{} is a reward model: it scores answers, and writes none. Use it as a judge."
GIVE_TOKEN = "save a Hub token in Settings (the train and data commands read HF_TOKEN instead)"


class InputError(ValueError):
    """A mistake in the user's input. The message names the cause and the remedy."""


class AmbiguousTableError(InputError):
    """A table can be read in several ways, and the user must choose. The UI words the remedy in its own way."""

    def __init__(self, problem: str, remedy: str, ui_remedy: str) -> None:
        super().__init__(f"{problem} {remedy}")
        self.problem, self.remedy, self.ui_remedy = problem, remedy, ui_remedy
        self.ui_message = f"{problem} {ui_remedy}".strip()


class UnsupportedParameterError(InputError):
    """A model cannot honour a parameter of a request."""

    def __init__(self, param: str, message: str) -> None:
        super().__init__(message)
        self.param = param


class ConfirmationNeededError(InputError):
    """An action is done only with an explicit yes, for these reasons."""

    def __init__(self, reasons: list[str]) -> None:
        super().__init__(f"{' '.join(reasons)} To go ahead all the same, set confirm to true.")
        self.reasons = reasons


class ForbiddenError(InputError):
    """The current user's role does not allow an action."""


class NotFoundError(InputError):
    """No dataset, experiment or job has the given id."""


class MissingFilesError(InputError):
    """A dataset, experiment or job is in the database, but its files are gone."""


class RunError(RuntimeError):
    """A job could not go on. The message says why, in plain words."""


class DiskFullError(RunError):
    """A write failed for lack of space."""


def prefix_error(error: InputError, prefix: str) -> InputError:
    """Returns the error with a prefix that says where it is."""
    if isinstance(error, AmbiguousTableError):
        return AmbiguousTableError(f"{prefix} {error.problem}", error.remedy, error.ui_remedy)
    return InputError(f"{prefix} {error}")


class ProcessKilledError(RunError):
    """A process that was started for one call ended with no reply."""
