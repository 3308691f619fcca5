"""Every request here goes to this file's own server. Other addresses are only ever judged, never contacted."""

import asyncio
import socket

import psutil
import pytest
from aiohttp import web

from agentloop.testing import ScriptedModel, call
from agentloop.tools.addresses import is_public
from tests.support import use

pytestmark = pytest.mark.one_case_on_postgres

PAGE = """<html><head><title>Café</title><style>p {}</style><script>hidden()</script></head>
<body><nav>menu</nav><h1>Title</h1><p>Some &amp; <a href="/more">more</a></p></body></html>"""


@pytest.fixture
async def site(stack, monkeypatch):
    async def handle(request):
        visits.append(request.path)
        if request.path == "/slow":
            await asyncio.sleep(60)
        if request.path == "/redirect":
            raise web.HTTPFound(request.query.get("to", "/redirect"))
        body, kind = {
            "/page": (PAGE.encode("latin-1"), "text/html; charset=latin-1"),
            "/list": (b"<ol>" + b"<li>x</li>" * 100_000, "text/html"),
            "/big": (b"x" * 100_000, "text/plain"),
            "/image": (b"\x89PNG", "image/png"),
        }.get(request.path, (None, "text/plain"))
        return web.Response(body=body, headers={"Content-Type": kind}, status=200 if body else 404)

    def resolve(host, *rest, real=socket.getaddrinfo, **options):
        if not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "unknown name")
        return real("127.0.0.1", *rest, **options)

    visits = []
    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return runner.addresses[0][1], visits


@pytest.fixture
def fetch(start, site):
    async def get(url, **settings):
        model = ScriptedModel()
        agent = await start(model, policy={"owner": {"web_fetch": "allow"}}, web_fetch=settings)
        return (await use(agent, model, call("web_fetch", url=url.replace("PORT", str(site[0])))))[0]

    return get


@pytest.mark.parametrize(("host", "allowed"), [("site.test", "SITE.test"), ("127.0.0.1", "127.0.0.0/8")])
async def test_an_allowed_page_comes_back_as_readable_text(fetch, host, allowed):
    assert (
        await fetch(f"http://{host}:PORT/redirect?to=/page", allow=[allowed])
        == "Café\n\n# Title\n\nSome & [more](/more)"
    )


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "site.test", "127.1", "2130706433", "[::ffff:127.0.0.1]", "site.test@127.0.0.1"]
)
async def test_loopback_is_refused_by_address_by_name_and_after_a_redirect(fetch, site, host):
    assert "refused" in await fetch(f"http://{host}:PORT/page")
    assert "refused" in await fetch(f"http://door.test:PORT/redirect?to=http://{host}:PORT/page", allow=["door.test"])
    assert site[1] == ["/redirect"]


def test_which_addresses_are_public():
    closed = ["10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "::", "::1"]
    closed += ["fe80::1", "fc00::1", "::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::", "ff02::1"]
    assert list(filter(is_public, closed)) == []
    assert all(map(is_public, ["1.2.3.4", "2600::1", "64:ff9b::1.2.3.4"]))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://site.test:PORT/big", "x" * 10 + "\n[The page was cut at 1,000 bytes.]"),
        ("http://site.test:PORT/slow", "timed out"),
        ("http://site.test:PORT/image", "image/png, not text"),
        ("http://site.test:PORT/missing", "404"),
        ("http://site.test:PORT/redirect", "more than 5 times"),
        ("http://site.test:PORT/redirect?to=file:///nothing", "only http"),
        ("not a url", "only http"),
    ],
)
async def test_limits_and_failures_are_named(fetch, url, expected):
    seconds = 0.2 if url.endswith("slow") else 20
    assert expected in await fetch(url, allow=["site.test"], max_bytes=1000, timeout_seconds=seconds)


async def test_a_page_that_is_slow_to_convert_costs_nothing_after_the_timeout(fetch):
    assert "timed out" in await fetch("http://site.test:PORT/list", allow=["site.test"], timeout_seconds=1)
    assert [each for each in psutil.Process().children() if "readable.py" in str(each.cmdline())] == []
