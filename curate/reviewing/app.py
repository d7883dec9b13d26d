"""The review app's pages and requests.

No route takes a path: cases, structures and raters are looked up by name among those of the manifest.
"""

import math
import secrets
from collections.abc import Sequence
from functools import cache, partial
from typing import Any
from urllib.parse import urlencode

import flask
from flask import abort, g, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from curate.decisions.rulings import Action, State
from curate.errors import CurateError
from curate.grid import Box, Triple, triple
from curate.report.backdrop import Window
from curate.report.cells import alphabetical
from curate.report.rendering import LineStyles
from curate.reviewing.folder import Snapshot
from curate.reviewing.review import Choice, Review
from curate.reviewing.templating import render_part, templates
from curate.reviewing.viewing import SliceRequest, StructureView
from curate.reviewing.worklist import Filters, Item

HOSTS = ("127.0.0.1", "localhost")
CASES_A_PAGE = 100
MAX_NOTE = 2000
"""The longest note, in characters."""
MAX_REQUEST_BYTES = 2**16
POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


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
    is_own_host = request.headers.get("Host", "").partition(":")[0] in HOSTS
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
        state = cache(partial(self._review.state, now))
        matches = now.worklist.matching(_filters(), partial(self._review.states, now))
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
        before, after = self._around(now, item)
        self._review.read_ahead(now, item.case)
        siblings = sorted(now.worklist.by_case[item.case].values(), key=lambda one: one.rank)
        ratings = now.worklist.ratings_of(item)
        raters = sorted(item.raters.intersection(now.worklist.raters), key=alphabetical)
        last = self._review.last_change
        return self._render(
            "review.html",
            item,
            siblings=siblings,
            states={one.structure: self._review.state(now, one) for one in siblings},
            before=before,
            after=after,
            raters=raters,
            suspect=_suspect(item, ratings),
            ratings=sorted(ratings, key=lambda rating: alphabetical(rating["rater"])),
            objects=self._review.disputed_objects(now, item),
            decisions=[
                (number, decision, decision.is_outdated(now.hashes_of(item)))
                for number, decision in enumerate(now.decisions_on(item.case))
                if decision.covers(item.structure)
            ],
            last=last if last and last.added and last.item.case != item.case else None,
            MAX_NOTE=MAX_NOTE,
        )

    def viewer(self) -> ResponseReturnValue:
        now, item = self._requested()
        view = self._view(now, item)
        geometry = view.geometry()
        viewer = render_part("live_viewer", view.picture, geometry["planes"], view.presets(), _styles(now))
        # The next case is read only now, so that it does not delay this one.
        before, after = self._around(now, item)
        if following := self._next_undecided(now, [one for one in (*after, *before) if one.case != item.case]):
            self._review.read_ahead(now, following.case)
        return {"viewer": viewer, "geometry": geometry}

    def slice(self) -> ResponseReturnValue:
        now, item = self._requested()
        view = self._view(now, item)
        try:
            wanted = _slice_request()
            drawn, window = view.draw(wanted)
        except ValueError, IndexError:
            abort(400, "The case has no such slice.")
        markup = render_part("slice", view.picture_in(wanted.plane), drawn, _styles(now))
        return {"slice": markup, "window": (window.low, window.high) if window else None}

    def thumbnail(self) -> ResponseReturnValue:
        now, item = self._requested()
        try:
            view = self._view(now, item)
        except CurateError:
            return {"thumbnail": ""}
        return {"thumbnail": render_part("thumbnail", view.picture, view.widest_slice(), _styles(now))}

    def decide(self) -> ResponseReturnValue:
        now, item = self._requested()
        objects = [one.voxel for one in self._review.disputed_objects(now, item)]
        choice = _choice(request.get_json(), item.raters.intersection(now.worklist.raters), objects)
        self._review.decide(item, choice)
        if choice.voxel:
            following = objects[objects.index(choice.voxel) + 1 :] or [choice.voxel]
            return {"next": self._url("case", item, object=",".join(map(str, following[0])))}
        if request.get_json().get("stay"):
            return {"next": self._url("case", item)}
        now = self._review.folder.snapshot()
        before, after = self._around(now, item)
        undecided = self._next_undecided(now, [*after, *before])
        return {"next": self._url("case", undecided) if undecided else self._url("cases")}

    def withdraw(self) -> ResponseReturnValue:
        _, item = self._requested()
        values = request.get_json()
        if not isinstance(values, dict) or not isinstance(values.get("number"), int):
            abort(400, "The request names no decision.")
        self._review.withdraw(item, values["number"])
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
            return self._render("problem.html", problem=text), status
        return {"problem": text}, status

    def _requested(self) -> tuple[Snapshot, Item]:
        now = self._review.folder.snapshot()
        items = now.worklist.by_case.get(request.args.get("name", ""), {})
        structure = request.args.get("of") or min(items, key=lambda name: items[name].rank, default="")
        if structure not in items:
            abort(404, "The cohort has no such case or structure.")
        return now, items[structure]

    def _view(self, now: Snapshot, item: Item) -> StructureView:
        return self._review.open(now, item.case).view_of(item.structure)

    def _around(self, now: Snapshot, item: Item) -> tuple[list[Item], list[Item]]:
        return now.worklist.around(item, _filters(), partial(self._review.states, now))

    def _next_undecided(self, now: Snapshot, items: Sequence[Item]) -> Item | None:
        """Return the first item that needs a decision, or simply the first if the reviewer has chosen a state."""
        return next((one for one in items if _filters().state or self._review.state(now, one).needs_decision), None)

    def _url(self, route: str, item: Item | None = None, **more: object) -> str:
        """Return an address that keeps the token and the filters."""
        query: dict[str, object] = {"token": self._token}
        query |= {name: value for name, value in _filters()._asdict().items() if value}
        if item:
            query |= {"name": item.case, "of": item.structure}
        return f"{flask.url_for(route)}?{urlencode(query | more)}"

    def _render(self, template: str, item: Item | None = None, **values: Any) -> str:
        routes = ("viewer", "slice", "decide", "withdraw", "undo", "send_back")
        shared = {
            "item": item,
            "cohort": self._cohort,
            "token": self._token,
            "nonce": g.nonce,
            "url": self._url,
            "addresses": {route: self._url(route, item) for route in routes},
            "problem": self._review.commands.problem,
        }
        return templates().get_template(template).render(shared | values)


def _filters() -> Filters:
    return Filters(*(request.args.get(name, "") for name in Filters._fields))


def _styles(now: Snapshot) -> LineStyles:
    return LineStyles(now.worklist.raters)


def _suspect(item: Item, ratings: Sequence[dict[str, Any]]) -> str | None:
    """Return the rater to whom the item is most likely sent back."""
    named = [finding["rater"] for finding in item.findings if finding["rater"]]
    by_dice = sorted(ratings, key=lambda rating: rating["dice"] or 0)
    return next(iter(named + [rating["rater"] for rating in by_dice]), None)


def _slice_request() -> SliceRequest:
    """Return the slice that the address asks for. Anything that is not a number raises ValueError."""
    start, stop = (triple(request.args[name].split(",")) for name in ("start", "stop"))
    window = None
    if request.args.get("window"):
        low, high = map(float, request.args["window"].split(","))
        if not -math.inf < low < high < math.inf:
            raise ValueError("the window is empty")
        window = Window(low, high)
    return SliceRequest(int(request.args["plane"]), Box(start, stop), int(request.args["channel"]), window)


def _choice(values: object, raters: set[str], objects: Sequence[Triple]) -> Choice:
    """Return the choice that was posted, which must be about one of these raters or objects if it needs one."""
    if not isinstance(values, dict) or values.get("action") not in list(Action):
        abort(400, "The request names no decision.")
    action = Action(values["action"])
    rater, note, voxel = str(values.get("rater", "")), str(values.get("note", "")), values.get("voxel")
    if action.names_rater and rater not in raters:
        abort(400, "That rater has no mask here.")
    if action.names_object and voxel not in [list(one) for one in objects]:
        abort(400, "That object is no longer there. Load the page again.")
    if len(note) > MAX_NOTE:
        abort(400, f"A note may have {MAX_NOTE:,} characters.")
    return Choice(
        action,
        whole_case=bool(values.get("whole_case")),
        rater=rater if action.names_rater else "",
        note=" ".join("".join(char if char.isprintable() else " " for char in note).split()),
        voxel=triple(values["voxel"]) if action.names_object else None,
    )
