"""Who may call, and what a browser may do with the answer.

The token travels in a header that the page adds itself. A cookie would also go to every other port of the same host.
"""

from aiohttp import web

from agentloop_channels.listening.bearer import bears
from agentloop_channels.listening.hosts import names_loopback

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "X-Frame-Options": "DENY",
}


class RequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def check_site(request: web.Request, *, on_loopback: bool) -> None:
    """Another site may link to the page, and do nothing else."""
    host = request.headers.get("Host", "")
    if on_loopback and not names_loopback(host):
        raise RequestError(403, "The Host header must be localhost or a loopback address.")
    own_origin = request.headers.get("Origin") in (None, f"http://{host}", f"https://{host}")
    own_site = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    follows_link = (request.method, request.path, request.headers.get("Sec-Fetch-Dest")) == ("GET", "/", "document")
    if not (own_origin and (own_site or follows_link)):
        raise RequestError(403, "Requests from other sites are refused.")


def check_token(request: web.Request, token: str) -> None:
    if not bears(request, token):
        raise RequestError(401, "The token is missing or wrong. Open the link that `agentloop serve` printed.")
