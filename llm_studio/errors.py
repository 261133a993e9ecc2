"""The errors that users see."""

GIVE_TOKEN = "save a Hub token in Settings (the train and data commands read HF_TOKEN instead)"


class InputError(ValueError):
    """A mistake in the user's input. The message names the cause and the remedy."""


class NotFoundError(InputError):
    """No dataset or experiment has the given id."""


class RunError(RuntimeError):
    """A job could not go on. The message says why, in plain words."""
