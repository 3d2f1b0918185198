"""Running the application under uvicorn."""

import errno
import socket
from collections.abc import Callable

import uvicorn

from planward.contracts.errors import PlanwardError
from planward.web.access import Doorkeeper
from planward.web.app import create_app
from planward.web.permissions import GuardedService

_GRACE = 15  # seconds for the requests under way, which is longer than one waits for Redis


def listen(address: str, port: int, option: str) -> socket.socket:
    """Bound before anything else starts, so that a port which is taken is a plain error that names the `option`."""
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except (OSError, TypeError) as error:
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        reason = f"The port is taken. Choose another with {option}" if taken else error
        raise PlanwardError("cannot_start", f"Cannot listen on {address}:{port}. {reason}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own
    return listener


def url_of(listener: socket.socket) -> str:
    """For a browser on this machine."""
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """It runs until a signal comes, or until `goes_on`, which is asked ten times a second, says no."""

    def __init__(
        self, service: GuardedService, doorkeeper: Doorkeeper, flower_url: str | None, goes_on: Callable[[], bool]
    ) -> None:
        app = create_app(service, doorkeeper, flower_url=flower_url, is_stopping=lambda: self.should_exit)
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,  # it would show the token in a sign-in link, as would its log of WebSockets
                ws="none",
                server_header=False,
                timeout_graceful_shutdown=_GRACE,
            )
        )
        self._goes_on = goes_on

    async def on_tick(self, counter: int) -> bool:
        if not self._goes_on():
            self.should_exit = True
        return await super().on_tick(counter)
