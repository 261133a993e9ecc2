"""The errors that users see."""

GIVE_TOKEN = "save a Hub token in Settings (the train and data commands read HF_TOKEN instead)"


class InputError(ValueError):
    """A mistake in the user's input. The message names the cause and the remedy."""


class NotFoundError(InputError):
    """No dataset, experiment or job has the given id."""


class MissingError(InputError):
    """Something is on record, and its files are gone."""


class RunError(RuntimeError):
    """A job could not go on. The message says why, in plain words."""


class DiskFullError(RunError):
    """A write failed for lack of space."""
