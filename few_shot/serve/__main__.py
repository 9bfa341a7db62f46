"""Serve a classifier over HTTP, with a page on which to teach, try and check it."""

import argparse
import logging
import os
import re
import secrets
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from few_shot import cli
from few_shot.core.runtime import Runtime
from few_shot.datasets.files import list_images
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
        help="the classifier file that keeps every edit (default: MODEL, if it is one, or else "
        "served-MODEL.classifier in this folder)",
    )
    parser.add_argument(
        "--pile", metavar="DIR", type=Path, help="unlabelled images, to sort on the page"
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument(
        "--port", metavar="N", type=int, default=8000, help="default: 8000; 0 takes a free one"
    )
    parser.add_argument(
        "--token",
        help=f"a secret that requests must bring (default: ${_TOKEN_VARIABLE}, or a new one)",
    )
    parser.add_argument("--read-only", action="store_true", help="refuse all edits")
    parser.add_options("hardware", Runtime)
    return cli.run(parser, _serve)


def _serve(arguments: argparse.Namespace) -> None:
    for module in ("fastapi", "python_multipart", "uvicorn"):
        import_extra(module, "serve", "few-shot serve")
    import uvicorn

    from few_shot.serve.start import open_service, save_target

    # Before Paddle loads, so that a wrong flag or a busy port is reported at once.
    access, target = _access(arguments), save_target(arguments)
    if arguments.pile and arguments.read_only:
        raise FewShotError("A pile is there to be labelled. Leave --read-only or --pile out.")
    if arguments.pile and not (arguments.pile.is_dir() and list_images(arguments.pile)):
        raise FewShotError(
            f"--pile needs a folder with images in it, and {arguments.pile} is none."
        )
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(arguments.host, arguments.port))
        service = open_service(arguments, target, stack)

        from few_shot.serve.app import make_app
        from few_shot.serve.throttle import TimedProtocol

        app = make_app(
            service, access, arguments.plugin or (), arguments.pile and arguments.pile.absolute()
        )
        if target:
            log.info("Every edit is saved to %s.", target)
        address, is_made = _address(listener), _given_token(arguments) is None
        page = f"\nOpen {address}/?token={access.token}" * is_made
        print(f"Serving on {address} (Ctrl+C stops it){page}", flush=True)
        config = uvicorn.Config(
            app, http=TimedProtocol, log_level="warning", ws="none", timeout_graceful_shutdown=10
        )
        uvicorn.Server(config).run([listener])


def _given_token(arguments: argparse.Namespace) -> str | None:
    return os.environ.get(_TOKEN_VARIABLE) or None if arguments.token is None else arguments.token


def _access(arguments: argparse.Namespace) -> "Access":
    from few_shot.serve.guards import Access, is_loopback

    token = _given_token(arguments)
    if token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise FewShotError(
            f"A token needs {MIN_TOKEN_LENGTH} or more ASCII characters, and no spaces. Leave it "
            "out, and the server makes one."
        )
    if token:
        return Access(token, arguments.read_only)
    is_public = arguments.read_only and not is_loopback(arguments.host)
    audience: Any = (
        "this machine" if is_loopback(arguments.host) else "anyone" if is_public else "nobody"
    )
    return Access(secrets.token_urlsafe(24), arguments.read_only, audience)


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
