"""Errors of the server processes, and the exit handler that they share with the commands."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import DatabaseError

from dashboard.core.errors import TokendeckError

SIGINT_EXIT_CODE = 130


class ListenError(TokendeckError):
    """Binding a socket failed. `option` is the command-line option that sets its port."""

    code = "listen_failed"
    message = "Cannot listen on %(host)s port %(port)s (%(option)s): %(cause)s."
    host: str
    port: int
    option: str
    cause: str


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with a one-line message on operational errors. Others keep their traceback."""
    try:
        yield
    except TokendeckError as error:
        sys.exit(str(error))
    except DatabaseError as error:
        cause = str(error).partition("\n")[0]
        sys.exit(f"The database cannot be used: {cause}.")
    except OSError as error:
        sys.exit(
            f"{error.filename or 'Input or output'} cannot be used: {error.strerror or error}."
        )
    except UnicodeError:
        sys.exit("The input is not UTF-8 text.")
    except EOFError:
        sys.exit("The input ended before the prompt was completed.")
    except KeyboardInterrupt:
        sys.exit(SIGINT_EXIT_CODE)
