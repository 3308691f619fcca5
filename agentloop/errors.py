"""The errors that agentloop raises. Each message names its cause and is fit to show to a person."""


class AgentLoopError(Exception):
    """The base of every error below."""


class ConfigError(AgentLoopError):
    """A setting is missing or wrong."""


class StorageError(AgentLoopError):
    """The store could not be opened, read or written."""


class SessionError(AgentLoopError):
    """A session is missing, exists already or is busy."""


class NotFoundError(SessionError):
    """There is no such session or message."""


class ExperienceError(SessionError):
    """A step on a case or a pattern was refused. `code` names the cause, and starts the message."""

    def __init__(self, code: str, explanation: str) -> None:
        super().__init__(f"{code}: {explanation}")
        self.code = code


class ToolError(AgentLoopError):
    """Raised by a tool to give the model this message, as it is, as an error."""


class TranscriptError(AgentLoopError):
    """A transcript could not be read."""


class MessageRefusedError(AgentLoopError):
    """The message was not stored, and has had no effect."""


class MessageTooLargeError(MessageRefusedError):
    """The message is over the size limit."""


class InboxFullError(MessageRefusedError):
    """Too many messages are waiting."""


class NotYourSessionError(MessageRefusedError):
    """The session is another person's direct chat."""


class RateLimitError(MessageRefusedError):
    """The sender is over `limits.messages_per_minute`."""

    def __init__(self, message: str, *, retry_after: float) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class NotRunningError(AgentLoopError):
    """The runtime has not started, or is shutting down."""


class TurnError(AgentLoopError):
    """The message was stored, but its turn ended without an answer."""


class OutputError(TurnError):
    """The model gave no valid value of the type that was asked for as `output`."""


class DailyLimitError(TurnError):
    """One of the daily `limits` has been reached."""


class ModelError(TurnError):
    """A model call failed."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        logged: str = "",
        is_explained: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.logged = logged
        """The cause in words that quote nobody, for the log."""
        self.is_explained = is_explained
        """The cause is known, such as a spent quota, so it is not looked for in the request."""
        self.causes: tuple[ModelError, ...] = ()
        """Where fallbacks failed too, the error of each model in order."""


class ContentRefusedError(ModelError):
    """The provider's filter refused what the prompt says."""


class PromptTooLongError(ModelError):
    """The prompt does not fit the model's window. `window` is its size, where the provider stated it."""

    def __init__(self, message: str, *, window: int | None = None, status: int = 400) -> None:
        super().__init__(message, status=status)
        self.window = window


class PlatformError(AgentLoopError):
    """A failure that may pass. Its message holds no token and nobody's text, so it can be logged."""


class SlowDownError(PlatformError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"rate limited for {seconds:g} s")
        self.seconds = seconds


class RefusedError(PlatformError):
    """The same request would be refused again."""


class ChatClosedError(RefusedError):
    """The chat has blocked or removed the bot."""


class ChatMovedError(PlatformError):
    def __init__(self, chat_id: str) -> None:
        super().__init__(f"the chat has moved to {chat_id}")
        self.chat_id = chat_id
