"""Who may use the server: a browser on this computer, or at the end of a tunnel to it, that has the printed address."""

import hmac
import re

from flask import Flask, Response, abort, request

#: Any port, since a tunnel may listen on another one.
_LOCAL = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def guard(app: Flask, token: str) -> None:
    """Refuse every request whose path does not start with ``token``, or that another site's page has made.

    The token is not in a cookie, because browsers send those to every port of a host.
    """

    @app.before_request
    def admit() -> None:
        host = request.headers.get("Host", "")
        if not _LOCAL.fullmatch(host):
            abort(403, "This server answers only as 127.0.0.1 or localhost.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            abort(403, "This server answers only its own page.")
        if not hmac.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(403, "Open the address that the review command printed. It changes each time the command starts.")

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response
