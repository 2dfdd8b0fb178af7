"""The page's files and its requests. A request names a case by an id, and never a file."""

import mimetypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from flask import Blueprint, Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from custom_components.errors import InputError
from custom_components.review.guard import guard

if TYPE_CHECKING:
    from custom_components.review.site import ReviewedSite


def create_app(token: str, site: Callable[[], "ReviewedSite"]) -> Flask:
    """``site`` may wait until the site has been opened."""
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may call it plain text
    app = Flask(__name__, static_folder="page", static_url_path=f"/{token}/page")
    app.json.sort_keys = False  # type: ignore[attr-defined]
    guard(app, token)
    app.add_url_rule(f"/{token}/", "index", lambda: app.send_static_file("index.html"))
    app.register_blueprint(_api(site), url_prefix=f"/{token}/api")
    app.register_error_handler(HTTPException, lambda error: _text(error.description, error.code))
    app.register_error_handler(InputError, lambda error: _text(error, 422))
    app.register_error_handler(OSError, lambda error: _text(error, 500))
    return app


def _api(site: Callable[[], "ReviewedSite"]) -> Blueprint:
    api = Blueprint("api", __name__)

    @api.get("/worklist")
    def worklist() -> Any:
        return site().worklist()

    @api.get("/status")
    def status() -> Any:
        return site().status()

    @api.get("/cases/<key>")
    def case(key: str) -> Any:
        return site().describe(key)

    @api.get("/cases/<key>/volumes/<kind>")
    def volume(key: str, kind: str) -> Any:
        content = site().case(key).volume(kind, request.args.get("mask"))
        return Response(content, mimetype="application/octet-stream")

    @api.put("/cases/<key>/review")
    def review(key: str) -> Any:
        return site().review(key, **_fields(decision=str, comment=str, revision=int, subject=list))

    @api.put("/cases/<key>/slices/<int:index>")
    def save_slice(key: str, index: int) -> Any:
        return site().slices(key).save(index, **_fields(runs=list, done=bool, revision=str, scan=str))

    @api.delete("/cases/<key>/slices/<int:index>")
    def reset_slice(key: str, index: int) -> Any:
        return site().slices(key).reset(index, **_fields(revision=str))

    @api.post("/run")
    def run() -> Any:
        site().run(**_fields(next_round=bool))
        return site().status()

    @api.delete("/run")
    def stop() -> Any:
        site().job.close()
        return site().status()

    return api


def _fields(**kinds: type) -> dict[str, Any]:
    """The request's JSON, which must have exactly these fields."""
    body = request.get_json()
    if not isinstance(body, dict) or {key: type(value) for key, value in body.items()} != kinds:
        abort(400, f"expected the fields {', '.join(f'{key} ({kind.__name__})' for key, kind in kinds.items())}")
    return body


def _text(message: Any, status: int) -> Response:
    return Response(str(message).encode(errors="backslashreplace"), status, mimetype="text/plain")
