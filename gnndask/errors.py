"""The errors that users are meant to read."""


class InputError(ValueError):
    """A mistake in the data or the options. The command prints it and exits with status 2."""


class TrainingError(RuntimeError):
    """A run that started and could not finish. The command prints it and exits with status 1."""
