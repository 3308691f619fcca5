"""What the model reads of a program's function: its docstring, and its exceptions."""

from typing import Annotated

from pydantic import BaseModel, Field

from agentloop.testing import ScriptedModel, call
from tests.support import use

BODY = "Zm9vYmFy" * 3
LEAKS = {
    "could not connect to postgresql://app:<>@db.internal:5432/shop": ["hunter2", "pw", "$up/er@secret", "%40home"],
    "redis://:<>@cache refused": ["opensesame"],
    "cannot clone https://<>@git.example/shop": ["0123456789abcdef0123"],
    "bad DSN host=db password=<> dbname=shop": ["swordfish", "'two words'"],
    "Server=db;Uid=app;Pwd=<>;Encrypt=yes": ["swordfish"],
    "401 with {'Authorization': <>}": ["'Bearer opaquetoken'"],
    "401 for Bearer <>, twice": ["opaquetoken", f"eyJ{BODY}.eyJ{BODY}.{BODY}"],
    "sent Authorization: Basic <> to the shop": ["YTpi"],
    "403 for https://maps.example/v1?city=Oslo&key=<>&page=2": ["abc"],
    "403 for https://maps.example/v1?apiKey=<>": ["abcdef"],
    "403 for https://files.example/a?X-Amz-Signature=<>": ["abcdef"],
    "rejected {'client_secret': <>, 'scope': 'read'}": ["'plainwords'"],
    "the token <> has expired": [f"sk-{BODY}", f"eyJ{BODY}.eyJ{BODY}.{BODY}"],
    "cannot load <> at all": [f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----"],
}
HARMLESS = [
    "no order 1234 for ann@shop.example at https://shop.example:8443/orders/@ann?page=2",
    "sorted() got key=None, and max_tokens=5",
    "the password is wrong",
]


def fail(text: str):
    raise RuntimeError(text)


async def test_an_unexpected_exception_loses_its_secrets_and_nothing_else(start):
    agent = await start(model := ScriptedModel(), tools=[fail])
    cases = [(text.replace("<>", each), text.replace("<>", "[secret]")) for text in LEAKS for each in LEAKS[text]]
    cases += [(text, text) for text in HARMLESS]
    found = await use(agent, model, *(call("fail", text=raised) for raised, _ in cases))
    assert found == [f"Error: RuntimeError: {shown}" for _, shown in cases]


async def test_the_mask_from_an_exception_does_not_travel_back_out(start):
    def connect(url: str):
        return "Connected."

    agent = await start(model := ScriptedModel(), tools=[fail, connect])
    await use(agent, model, call("fail", text="redis://:opensesame@cache"))
    (result,) = await use(agent, model, call("connect", url="redis://:[secret]@cache"))
    assert result.startswith("Error:")


async def test_a_docstrings_args_describe_the_parameters(start):
    def refund(ctx, order: int, why: str, euros: Annotated[int, Field(description="In whole euros.")] = 0):
        """Refund an order.

        Args:
            ctx: The turn.
            order (int): Its number, as
                printed: top right.

            why: What went wrong.
            euros: How much.

        Note:
            It cannot be undone.
        """

    def loose(order: int):
        """Look it up.

        Args:
            just the number
        """

    agent = await start(model := ScriptedModel("Hello."), tools=[refund, loose])
    await agent.ask("Hello")
    specs = {each.name: each for each in model.requests[0].tools}
    assert specs["refund"].description == "Refund an order.\n\nNote:\n    It cannot be undone."
    assert {name: each["description"] for name, each in specs["refund"].parameters["properties"].items()} == {
        "order": "Its number, as printed: top right.",
        "why": "What went wrong.",
        "euros": "In whole euros.",
    }
    assert specs["loose"].description == "Look it up.\n\nArgs:\n    just the number"


async def test_each_runtime_describes_a_programs_tool_afresh(make):
    cities = []

    class Order(BaseModel):
        city: str = Field(json_schema_extra=lambda schema: schema.update(enum=list(cities)))

    def order(what: Order):
        pass

    for city in ("Paris", "Rome"):
        cities[:] = [city]
        async with make(model := ScriptedModel("Hello."), tools=[order]) as agent:
            await agent.ask("Hello")
        (spec,) = model.requests[0].tools
        assert spec.parameters["$defs"]["Order"]["properties"]["city"]["enum"] == [city]
