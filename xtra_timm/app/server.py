"""The labelling page's server. It answers only on this machine, and only to whoever has its address."""

import io
import json
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any

import uvicorn
from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from ..errors import XtraError, first_line
from ..outputs.gallery import write_photo
from ..outputs.pages import render
from .landmarks import LandmarkSession
from .parts import PartSession
from .session import Session

HOST = "127.0.0.1"
MAX_BYTES = 200_000  # of a request
Fraction = Annotated[float, Field(ge=0, le=1)]
HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "same-origin", "X-Content-Type-Options": "nosniff"}
POLICY = "default-src 'self' data:; style-src 'unsafe-inline'; script-src 'nonce-{}'; frame-ancestors 'none'"


class Point(BaseModel):
    name: str
    specimen: int
    place: tuple[Fraction, Fraction] | None


class Change(BaseModel):
    action: str
    tab: str = Field("", max_length=100)  # each undoes only its own changes
    picture: int = Field(0, ge=0)
    name: str = ""
    old: str | None = None
    places: list[tuple[Fraction, Fraction]] = Field([(0, 0)], min_length=1, max_length=2000)
    reach: Fraction = 0.02
    revision: int = -1
    points: list[Point] = []


def _apply(session: Session, change: Change) -> dict[str, Any]:
    project, index, tab = session.project, change.picture, change.tab
    actions: dict[str, Callable[[], Any]] = {
        "undo": lambda: project.undo(index, tab),
        "keep": lambda: project.keep_marks(index),
        "drop": lambda: project.drop_marks(index, tab),
        "name": lambda: project.name_part(change.name, change.old),
        "delete": lambda: project.delete_part(change.name),
        "save": session.start_saving,
    }
    if isinstance(session, PartSession):
        actions["mark"] = lambda: project.add_mark(index, change.name, change.places, tab)
        actions["erase"] = lambda: project.erase(index, change.places, change.reach, tab)
        actions["accept"] = partial(session.accept, index, change.revision, tab)
        actions["empty"] = lambda: project.set_empty(index, tab)
        actions["merge"] = lambda: project.merge_part(change.old or "", change.name)
    if isinstance(session, LandmarkSession):
        actions["place"] = lambda: project.place(index, [(p.name, p.specimen, p.place) for p in change.points], tab)
        actions["offer"] = partial(session.offer, index)
    if change.action not in actions:
        raise XtraError("This page has no such action.")
    return {"result": actions[change.action]()}


def _answer(session: Session, what: str, index: int, query: Mapping[str, str], body: bytes | None) -> Response:
    change = None if body is None else Change.model_validate_json(body)
    if (change.picture if change else index) >= len(session.project.pictures):
        return PlainTextResponse("There is no such picture.", 404)
    if change is not None:
        found = _apply(session, change)
    elif what == "":
        names, nonce = [found.relative.as_posix() for found in session.project.pictures], secrets.token_hex(16)
        page = "".join(render(session.page, title=session.project.folder.resolve().name, names=names, nonce=nonce))
        return HTMLResponse(page.encode(errors="replace"), headers={"Content-Security-Policy": POLICY.format(nonce)})
    elif what == "photo":
        write_photo(encoded := io.BytesIO(), session.photo(index, "small" in query))
        return Response(encoded.getvalue(), media_type="image/jpeg")
    elif what == "overview":
        found = session.overview()
    elif what == "marks":
        found = session.marks(index, query.get("tab", ""))
    elif what == "parts":
        found = session.parts(index, "small" in query)
    else:
        return PlainTextResponse("There is no such page.", 404)
    return Response(json.dumps(found), media_type="application/json")


def _refusal(request: Request, token: str, port: int) -> Response | None:
    """Another site can make a browser send requests here, also under that site's own host name."""
    hosts, headers = (f"{HOST}:{port}", f"localhost:{port}"), request.headers
    if headers.get("host") not in hosts or headers.get("origin") not in (None, f"http://{headers['host']}"):
        return PlainTextResponse("This server answers only its own page.", 403)
    if not secrets.compare_digest(request.path_params["token"].encode(errors="replace"), token.encode()):
        return PlainTextResponse("Open the address that `xtra label` printed.", 403)
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BYTES:
        return PlainTextResponse(f"A request must state its size, and have at most {MAX_BYTES} bytes.", 413)
    return None


def application(session: Session, token: str, port: int) -> Starlette:
    async def respond(request: Request) -> Response:
        what, index = request.path_params.get("what", ""), request.path_params.get("index", 0)
        if (response := _refusal(request, token, port)) is None:
            body = await request.body() if request.method == "POST" else None
            try:
                response = await run_in_threadpool(_answer, session, what, index, request.query_params, body)
            except (XtraError, ValidationError, OSError) as error:
                message = str(error) if isinstance(error, XtraError) else first_line(error)
                response = PlainTextResponse(message.encode(errors="replace"), 400)
        response.headers.update(HEADERS)
        return response

    paths = ("/{token}/", "/{token}/{what}", "/{token}/{what}/{index:int}")
    return Starlette(routes=[Route(path, respond, methods=["GET", "POST"]) for path in paths])


@contextmanager
def serving(session: Session, port: int) -> Iterator[str]:
    """Yield the page's address. With port 0 the system chooses one."""
    with socket.create_server((HOST, port)) as listener:
        token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
        config = uvicorn.Config(application(session, token, port), log_config=None, access_log=False, lifespan="off")
        server = uvicorn.Server(config)
        threads = [threading.Thread(target=server.run, args=([listener],)), threading.Thread(target=session.read_ahead)]
        for thread in threads:
            thread.start()
        try:
            yield f"http://{HOST}:{port}/{token}/"
        finally:
            server.should_exit = True
            session.stop()
            for thread in threads:
                thread.join()
