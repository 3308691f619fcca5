"""The check of a secret that a request carries."""

import hmac

from aiohttp import web


def bears(request: web.Request, secret: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(errors="replace"), secret.encode())
