"""What may be logged about an error."""

import traceback

from loguru import logger

from agentloop.errors import ConfigError, DailyLimitError, ModelError, NotRunningError, PlatformError, StorageError


def describe(error: BaseException) -> str:
    """An error without its message, unless we wrote all of it: others' messages can quote users' text and keys."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(inner) for inner in error.exceptions)
    if isinstance(error, ConfigError | DailyLimitError | NotRunningError | PlatformError | StorageError):
        return str(error)
    if isinstance(error, ModelError):
        return error.logged or type(error).__name__ + f" (HTTP {error.status})" * bool(error.status)
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    return " at ".join([type(error).__name__, *(f"{frame.filename}:{frame.lineno}" for frame in reversed(frames))])


def log_failure(what: str, error: BaseException) -> None:
    # The exception is not handed to loguru, whose default sink prints the values of variables.
    logger.opt(depth=1).warning("{}: {}", what, describe(error))
    logger.opt(depth=1).trace("{}: {}", what, error)
