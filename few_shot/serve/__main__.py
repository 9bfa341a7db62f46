"""Serve a classifier over HTTP, with a page on which to teach, try and check it."""

import argparse
import logging
import os
import re
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from few_shot import cli
from few_shot.core.runtime import Runtime
from few_shot.errors import FewShotError, import_extra
from few_shot.predict.flags import add_classifier_arguments
from few_shot.serve.limits import MIN_TOKEN_LENGTH

if TYPE_CHECKING:
    from few_shot.serve.guards import Access

log = logging.getLogger("few_shot.serve")  # Under `python -m`, __name__ is "__main__".

_TOKEN_VARIABLE = "FEW_SHOT_TOKEN"


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("serve", __doc__, argv)
    parser.usage = "%(prog)s MODEL [--support DIR] [--save FILE] [options]"
    parser.epilog = (
        "Example: few-shot serve photos --save parts.classifier. "
        "The same command later goes on from that file."
    )
    add_classifier_arguments(parser)
    parser.add_argument(
        "--save",
        metavar="FILE",
        help="the classifier file that keeps every edit (default: MODEL, if it is one)",
    )
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="default: %(default)s. One that other machines reach needs --token or --read-only",
    )
    parser.add_argument(
        "--port", metavar="N", type=int, default=8000, help="default: 8000; 0 takes a free one"
    )
    parser.add_argument(
        "--token", help=f"a secret that requests must bring (default: ${_TOKEN_VARIABLE})"
    )
    parser.add_argument("--read-only", action="store_true", help="refuse all edits")
    parser.add_options("hardware", Runtime)
    return cli.run(parser, _serve)


def _serve(arguments: argparse.Namespace) -> None:
    for module in ("fastapi", "python_multipart", "uvicorn"):
        import_extra(module, "serve", "few-shot serve")
    import uvicorn

    from few_shot.serve.start import open_gallery, save_target

    # Before Paddle loads, so that a wrong flag or a busy port is reported at once.
    access, target = _access(arguments), save_target(arguments)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(arguments.host, arguments.port))
        gallery = open_gallery(arguments, target, stack)

        from few_shot.serve.app import make_app

        app = make_app(gallery, access, arguments.plugin or ())
        if not (target or access.read_only):
            log.warning("Edits will be lost when the server stops. --save FILE keeps them.")
        elif target:
            log.info("Every edit is saved to %s.", target)
        print(f"Serving on {_address(listener)} (Ctrl+C stops it)", flush=True)
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=10)
        uvicorn.Server(config).run([listener])


def _access(arguments: argparse.Namespace) -> "Access":
    from few_shot.serve.guards import Access, is_loopback

    token = os.environ.get(_TOKEN_VARIABLE) or None if arguments.token is None else arguments.token
    remedy = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
    if token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise FewShotError(
            f"A token needs {MIN_TOKEN_LENGTH} or more ASCII characters, and no spaces. {remedy}"
        )
    is_local = is_loopback(arguments.host)
    if not (is_local or token or arguments.read_only):
        raise FewShotError(
            f"On --host {arguments.host}, anyone who reaches this machine could edit the "
            f"classifier. Add --read-only, or give a token in {_TOKEN_VARIABLE} or --token. "
            + remedy
        )
    return Access(token, arguments.read_only, local_names_only=is_local and not token)


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 1 << 16:
        raise FewShotError(f"--port must be from 0 to 65535, not {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, TypeError) as error:
        raise FewShotError(
            f"Cannot listen on {host}, port {port}: {error}. Give another --port or --host."
        ) from error
    # asyncio sets this only on its own sockets. Without it, each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


if __name__ == "__main__":
    sys.exit(main())
