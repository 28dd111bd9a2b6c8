"""The command line: parse, call, print."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from fastq.cli.parser import build_parser

# Exit statuses.
BAD_INPUT = 2
INTERRUPTED = 130
BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may not have every letter of a name
    try:
        with warnings.catch_warnings(record=True) as caught:  # held back, so that an error stays one line
            arguments = build_parser().parse_args(argv)
            print(arguments.command(arguments), flush=True)
    except BrokenPipeError:  # the reader has left, as `head` does; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (ValueError, TypeError, OSError, ImportError, MemoryError, RuntimeError) as error:
        is_about_file = isinstance(error, OSError) and error.filename
        _say("error", f"{error.filename}: {error.strerror}" if is_about_file else error)  # type: ignore[union-attr]
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    for warning in caught:
        _say("warning", warning.message)
    return 0


def _say(kind: str, message: object) -> None:
    print(f"fastq: {kind}:", *str(message).split(), file=sys.stderr)
