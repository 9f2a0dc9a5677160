"""Exceptions whose messages are shown to the user."""


class BnoError(Exception):
    """An error that the user can fix. The message names its cause."""


class SetupError(BnoError):
    """An error in the worker's environment, which would occur for any structure."""


class NotConvergedError(BnoError):
    """The program ran correctly but did not converge for this structure."""
