"""The review app's pages and requests.

No route takes a path: cases, structures and raters are looked up by name among those of the manifest.
"""

import logging
import math
import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any
from urllib.parse import urlencode

import flask
from flask import abort, g, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server

from curate.decisions.rulings import Action, Decision, State
from curate.errors import CurateError, UsageError
from curate.grid import Box, Triple, triple
from curate.report.backdrop import Window
from curate.report.cells import Cells, alphabetical
from curate.report.rendering import LineStyles, environment
from curate.reviewing.folder import Snapshot
from curate.reviewing.review import Review
from curate.reviewing.viewing import StructureView
from curate.reviewing.worklist import Filters, Item

LOOPBACK = "127.0.0.1"
CASES_A_PAGE = 100
MAX_NOTE = 2000
"""The longest note, in characters."""
MAX_REQUEST_BYTES = 2**16
POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


@contextmanager
def serving(review: Review, cohort: str, port: int) -> Iterator[str]:
    """Serve the app for the length of the block, and yield the link that opens it. Port 0 takes any that is free."""
    token = secrets.token_urlsafe(24)
    # werkzeug would end the program if it found the port taken, and would print every address with its token.
    try:
        with socket.create_server((LOOPBACK, port)) as listener:
            server = make_server(LOOPBACK, port, create_app(review, cohort, token), threaded=True, fd=listener.fileno())
    except (OSError, OverflowError) as error:
        raise UsageError(f"Port {port} is taken, or not allowed. Choose another, or leave out --port.") from error
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
    try:
        yield f"http://{LOOPBACK}:{server.port}/?token={token}"
    finally:
        server.shutdown()


def create_app(review: Review, cohort: str, token: str) -> flask.Flask:
    """Return the app, which answers only requests that carry the token and come from its own pages."""
    app = flask.Flask(__name__, static_folder=None, template_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    pages = _Pages(review, cohort, token)
    app.before_request(partial(_refuse_strangers, token))
    app.after_request(_add_protective_headers)
    app.add_url_rule("/", view_func=pages.cases)
    for page in (pages.case, pages.viewer, pages.slice, pages.thumbnail):
        app.add_url_rule(f"/{page.__name__}", view_func=page)
    for change in (pages.decide, pages.withdraw, pages.undo, pages.send_back):
        app.add_url_rule(f"/{change.__name__}", view_func=change, methods=["POST"])
    for error in (CurateError, OSError, HTTPException):
        app.register_error_handler(error, pages.problem)
    return app


def _refuse_strangers(token: str) -> ResponseReturnValue | None:
    g.nonce = secrets.token_urlsafe()
    # A web site can point its own name at this machine, but the Host header then gives it away.
    is_own_host = request.headers.get("Host", "").partition(":")[0] in (LOOPBACK, "localhost")
    is_own_origin = request.headers.get("Origin") in (None, f"http://{request.host}")
    has_token = secrets.compare_digest(request.args.get("token", "").encode(), token.encode())
    if is_own_host and is_own_origin and has_token:
        return None
    return "Open the link that curate review printed when it started.\n", 403, {"Content-Type": "text/plain"}


def _add_protective_headers(response: flask.Response) -> flask.Response:
    response.headers["Content-Security-Policy"] = POLICY.format(nonce=g.nonce)
    response.headers["Cache-Control"] = "no-store"
    response.headers["Referrer-Policy"] = "same-origin"
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    return response


class _Pages:
    """Each public method answers the route of its name."""

    def __init__(self, review: Review, cohort: str, token: str) -> None:
        self._review, self._cohort, self._token = review, cohort, token

    def cases(self) -> str:
        now = self._review.folder.snapshot()
        state = cache(now.state)
        matches = now.worklist.matching(_filters(), now.states)
        pages = max(math.ceil(len(matches) / CASES_A_PAGE), 1)
        page = min(max(request.args.get("page", 1, type=int), 1), pages)
        return self._render(
            "cases.html",
            worklist=now.worklist,
            filters=_filters(),
            matches=len(matches),
            shown=matches[(page - 1) * CASES_A_PAGE : page * CASES_A_PAGE],
            page=page,
            pages=pages,
            undecided=sum(
                any(state(item).needs_decision for item in own.values()) for own in now.worklist.by_case.values()
            ),
            state_of=lambda items: min(map(state, items), key=list(State).index),
            STATES=list(State),
        )

    def case(self) -> str:
        now, item = self._requested()
        self._review.reader.read_ahead(now, item.case)
        before, after = now.worklist.around(item, _filters(), now.states)
        ratings = sorted(now.worklist.ratings_of(item), key=lambda rating: alphabetical(rating["rater"]))
        last = self._review.changes[-1] if self._review.changes else None
        return self._render(
            "review.html",
            now=now,
            item=item,
            before=before,
            after=after,
            raters=[rater for rater in now.worklist.raters if rater in item.raters],
            suspect=_suspect(item, ratings),
            ratings=ratings,
            last=last if last and last.added and last.item.case != item.case else None,
            MAX_NOTE=MAX_NOTE,
        )

    def viewer(self) -> ResponseReturnValue:
        now, item = self._requested()
        view = self._view(now, item)
        geometry = view.geometry()
        viewer = _part(now, "live_viewer", view.picture, geometry["planes"], view.presets())
        # The next case is read only now, so that it does not delay this one.
        if following := _next_undecided(now, item, in_another_case=True):
            self._review.reader.read_ahead(now, following.case)
        return {"viewer": viewer, "geometry": geometry}

    def slice(self) -> ResponseReturnValue:
        now, item = self._requested()
        view = self._view(now, item)
        try:
            axis, channel = int(request.args["plane"]), int(request.args["channel"])
            box = Box(*(triple(request.args[corner].split(",")) for corner in ("start", "stop")))
            drawn, window = view.draw(axis, box, channel, _window())
        except ValueError, IndexError:
            abort(400, "The case has no such slice.")
        markup = _part(now, "slice", view.picture | {"depth": view.grid.shape[axis]}, drawn)
        return {"slice": markup, "window": (window.low, window.high) if window else None}

    def thumbnail(self) -> ResponseReturnValue:
        now, item = self._requested()
        try:
            view = self._view(now, item)
        except CurateError:
            return {"thumbnail": ""}
        return {"thumbnail": _part(now, "thumbnail", view.picture, view.widest_slice())}

    def decide(self) -> ResponseReturnValue:
        now, item = self._requested()
        if request.args.get("files") not in (None, now.files_hash(item.case)):
            abort(409, "The masks of this case have changed since the page was opened. Load it again, and look.")
        values, objects = request.get_json(), [one.voxel for one in now.disputed_objects(item)]
        choice = _choice(item, values, item.raters.intersection(now.worklist.raters), objects)
        self._review.decide(item, choice, bool(values.get("whole_case")))
        if choice.voxel:
            following = objects[objects.index(choice.voxel) + 1 :] or [choice.voxel]
            return {"next": self._url("case", item, object=",".join(map(str, following[0])))}
        undecided = item if values.get("stay") else _next_undecided(self._review.folder.snapshot(), item)
        return {"next": self._url("case", undecided) if undecided else self._url("cases")}

    def withdraw(self) -> ResponseReturnValue:
        _, item = self._requested()
        self._review.withdraw(item, request.args["key"])
        return {"next": self._url("case", item)}

    def undo(self) -> ResponseReturnValue:
        return {"next": self._url("case", self._review.undo())}

    def send_back(self) -> ResponseReturnValue:
        return {"message": "\n".join(self._review.commands.send_back())}

    def problem(self, error: Exception) -> ResponseReturnValue:
        """Answer an error with its cause, as a page or as JSON."""
        text, status = str(error), 409
        if isinstance(error, HTTPException):
            text, status = error.description or "", error.code or 500
        elif isinstance(error, OSError):
            file = error.filename2 or error.filename
            text = f"{file} cannot be used: {error.strerror}. If a spreadsheet has it open, close that."
        if request.endpoint in ("cases", "case"):
            return self._render("app.html", problem=text), status
        return {"problem": text}, status

    def _requested(self) -> tuple[Snapshot, Item]:
        now = self._review.folder.snapshot()
        items = now.worklist.by_case.get(request.args.get("name", ""), {})
        structure = request.args.get("of") or min(items, key=lambda name: items[name].rank, default="")
        if structure not in items:
            abort(404, "The cohort has no such case or structure.")
        return now, items[structure]

    def _view(self, now: Snapshot, item: Item) -> StructureView:
        return self._review.reader.open(now, item.case).view_of(item.structure)

    def _url(self, route: str, item: Item | None = None, **more: object) -> str:
        """Return an address that keeps the token and the filters."""
        query: dict[str, object] = {"token": self._token}
        query |= {name: value for name, value in _filters()._asdict().items() if value}
        if item:
            query |= {"name": item.case, "of": item.structure}
        return f"{flask.url_for(route)}?{urlencode(query | more)}"

    def _render(self, template: str, **values: Any) -> str:
        shared = {"cohort": self._cohort, "token": self._token, "url": self._url, "nonce": g.nonce}
        page = environment("curate.reviewing").get_template(template)
        return page.render(shared | {"problem": self._review.commands.problem} | values)


def _part(now: Snapshot, macro: str, *arguments: object) -> str:
    """Return one of the macros of parts.html, rendered."""
    parts = environment("curate.reviewing").get_template("parts.html").module
    return str(getattr(parts, macro)(*arguments, LineStyles(now.worklist.raters)))


def _filters() -> Filters:
    return Filters(*(request.args.get(name, "") for name in Filters._fields))


def _next_undecided(now: Snapshot, item: Item, in_another_case: bool = False) -> Item | None:
    """Return the next item that needs a decision, or simply the next if the reviewer has chosen a state."""
    filters = _filters()
    before, after = now.worklist.around(item, filters, now.states)
    others = (one for one in (*after, *before) if not (in_another_case and one.case == item.case))
    return next((one for one in others if filters.state or now.state(one).needs_decision), None)


def _suspect(item: Item, ratings: Sequence[Cells]) -> str | None:
    """Return the rater to whom the item is most likely sent back."""
    named = [finding["rater"] for finding in item.findings if finding["rater"]]
    by_dice = sorted(ratings, key=lambda rating: rating["dice"] or 0)
    return next(iter(named + [rating["rater"] for rating in by_dice]), None)


def _window() -> Window | None:
    """Return the window that the address asks for. Anything but two rising numbers raises ValueError."""
    if not request.args.get("window"):
        return None
    low, high = map(float, request.args["window"].split(","))
    if not -math.inf < low < high < math.inf:
        raise ValueError("the window is empty")
    return Window(low, high)


def _choice(item: Item, values: object, raters: set[str], objects: Sequence[Triple]) -> Decision:
    """Return the choice that was posted, which must be about one of these raters or objects if it needs one."""
    if not isinstance(values, dict) or values.get("action") not in list(Action):
        abort(400, "The request names no decision.")
    action, rater, note = Action(values["action"]), str(values.get("rater", "")), str(values.get("note", ""))
    if action.names_rater and rater not in raters:
        abort(400, "That rater has no mask here.")
    if action.names_object and values.get("voxel") not in [list(one) for one in objects]:
        abort(400, "That object is no longer there. Load the page again.")
    if len(note) > MAX_NOTE:
        abort(400, f"A note may have {MAX_NOTE:,} characters.")
    return Decision(
        item.case,
        item.structure,
        action,
        rater=rater if action.names_rater else "",
        note=" ".join("".join(char if char.isprintable() else " " for char in note).split()),
        voxel=triple(values["voxel"]) if action.names_object else None,
    )
