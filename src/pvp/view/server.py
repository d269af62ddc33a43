"""Serves the page, to whoever has its address and to nobody else."""

import json
import re
import secrets
import socket
from pathlib import Path

import uvicorn
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pvp.errors import PvpError
from pvp.view.pictures import Picture
from pvp.view.preview import Preview

_LOOPBACK = "127.0.0.1"
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # Any port, since SSH may forward it.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    stream: str | None = None
    index: int = 0
    changes: dict[str, str] = {}


class Server:
    """Listens from the moment that it is made. Port 0 is any free one."""

    def __init__(self, preview: Preview, port: int = 0) -> None:
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise PvpError(f"Port {port} cannot be used: {error.strerror}. Choose another.") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms.
        # It is in the path, since a cookie would go to every other server on this host too.
        token = secrets.token_urlsafe(24)
        self.url = f"http://{_LOOPBACK}:{self._socket.getsockname()[1]}/{token}/"
        app = _guarded(_app(preview, token), token)
        config = uvicorn.Config(
            app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(config)

    def serve(self) -> None:
        """Until `stop` or Ctrl-C."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        host = headers.get("host", "")
        is_ours = _OWN_HOST.fullmatch(host) and headers.get("origin") in (None, f"http://{host}")
        offered = scope["path"].removeprefix("/").partition("/")[0]
        allowed = is_ours and secrets.compare_digest(offered.encode(), token.encode())
        answer = app if allowed else PlainTextResponse("Open the address that `pvp view` printed.", 403)
        await answer(scope, receive, send_with_headers)

    return guard


def _app(preview: Preview, token: str) -> Starlette:
    async def look(request: Request) -> Response:
        try:
            asked = _Question.model_validate_json(await request.body())
            answer = await run_in_threadpool(preview.look, asked.stream, asked.index, asked.changes)
        except (PvpError, ValidationError) as error:
            return PlainTextResponse(str(error).encode(errors="replace"), 400)
        return Response(json.dumps(answer), media_type="application/json")  # File names need its escapes.

    def version(_: Request) -> Response:
        return JSONResponse(preview.version(), headers={"Cache-Control": "no-store"})

    def found(request: Request) -> Picture:
        if picture := preview.picture(request.path_params["name"]):
            return picture
        raise HTTPException(404)

    def png(request: Request) -> Response:
        pixels = found(request).png(request.path_params["longest"])
        return Response(pixels, media_type="image/png", headers={"Cache-Control": "no-store"})

    def pixel(request: Request) -> Response:
        picture, x, y = found(request), request.path_params["x"], request.path_params["y"]
        return PlainTextResponse(picture.probe(x, y) if x < picture.width and y < picture.height else "")

    routes = [
        Route("/look", look, methods=["POST"]),
        Route("/version", version),
        Route("/pictures/{name}/{longest:int}.png", png),
        Route("/pictures/{name}/{x:int}/{y:int}", pixel),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True)),
    ]
    return Starlette(routes=[Mount(f"/{token}", routes=routes)])
