"""The one error that the command reports without a traceback."""


class GenerationError(Exception):
    """A document, contract or overlay cannot be used. The message says what to do."""
