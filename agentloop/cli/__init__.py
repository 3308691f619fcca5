"""The command line."""

import gc
import logging
import signal
import sys

from agentloop.errors import AgentLoopError, ConfigError
from agentloop.startup import without_collecting

with without_collecting():
    from agentloop.cli import tree
    from agentloop.cli.output import log_to_stderr, warn
    from agentloop.storage import drafts


def _end_without_drafts(number: int, _: object) -> None:
    drafts.remove_own()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-c"], ["--config"]) and len(arguments) > 2 and not arguments[2].startswith("-"):
        arguments = [*arguments[2:], *arguments[:2]]
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help", "--version")):
        arguments = ["chat", *arguments]
    with without_collecting():
        app = tree.build(tree.needed_for(arguments[0]))
        gc.freeze()  # What has been imported stays, so later collections need not look through it.
    log_to_stderr("warning")
    # A worker that stops drops its open queries on purpose, and psycopg would print a warning of each.
    logging.getLogger("psycopg").addFilter(lambda record: "query cancellation interrupted" not in record.getMessage())
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _end_without_drafts)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="agentloop")
    except AgentLoopError as error:
        warn(str(error))
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
    finally:
        gc.freeze()  # The process is ending, and its last collections would look through everything.
