"""Has an installed nanobot write a folder, against a scripted model on loopback, and keeps it beside this file.

python -m tests.data.nanobot.record VENV
"""

import asyncio
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from subprocess import DEVNULL

from agentloop.providers.model import ChatMessage, ModelRequest
from agentloop.testing import ModelServer, call
from agentloop.testing.rules import text_of
from benchmarks.subjects import bare_environment, free_port, running

HOME, MODEL_URL = "/home/ann", "http://127.0.0.1:8080/v1"
SKILL = "---\nname: tides\ndescription: Look up the tide at a harbour.\n---\nRun scripts/tide.sh with the harbour.\n"
NOTES = {
    "memory/MEMORY.md": "- Ann's boat is called Petrel.\n\n## Boathouse\n\n- The roof is due in May.\n",
    "USER.md": "- **Name**: Ann Berg\n",
    "SOUL.md": "Sign off like a sailor.\n",
    "HEARTBEAT.md": "- Check the mooring lines.\n",
}
CALLS = {
    "Save the tide skill": [
        call("write_file", path="skills/tides/SKILL.md", content=SKILL),
        call("write_file", path="skills/tides/scripts/tide.sh", content="echo high at noon\n"),
    ],
    "Set up my reminders": [
        call("cron", action="add", name="bilge", message="Check the bilge pump", every_seconds=7200),
        call(
            "cron", action="add", name="forecast", message="Give the forecast", cron_expr="0 7 * * 1", tz="Asia/Tokyo"
        ),
        call("cron", action="add", name="licence", message="Renew the licence", at="2036-05-01T09:00:00"),
    ],
    "Remind me to stretch": [call("cron", action="add", name="stretch", message="Say stretch", every_seconds=3600)],
}
IDLE_COMPACTION = """
import asyncio, nanobot
asyncio.run(nanobot.Nanobot.from_config()._loop.consolidator.compact_idle_session("cli:trip", 2))
"""
KEPT = ("config.json", "sessions/*/*.jsonl", "workspace/.nanobot/workspace-id", "workspace/sessions/*.jsonl",
        "workspace/*.md", "workspace/memory/*", "workspace/cron/*.json*", "workspace/skills/**/*")  # fmt: skip


class Model(ModelServer):
    """It checks no history, since nanobot sends two user messages in a row when it asks for a summary."""

    def __init__(self):
        super().__init__(default=lambda request: answer(self.bodies[-1]["messages"]))

    def _read(self, body):
        return ModelRequest([ChatMessage("system", "Unchecked."), ChatMessage("user", "Unchecked.")])


def answer(messages):
    last = text_of(messages[-1])
    if messages[-1]["role"] == "tool":
        return "That is done."
    if "SNIP" in text_of(messages[0]) + last:
        return "- SUMMARY: a voyage was planned."
    return next((calls for words, calls in CALLS.items() if words in last), "Noted.")


class Nanobot:
    def __init__(self, venv, home):
        self.venv, self.home, self.folder = venv, home, home / ".nanobot"

    async def run(self, program, *words):
        process = await asyncio.create_subprocess_exec(
            self.venv / "bin" / program, *words, env=bare_environment(self.home), cwd=self.home, stdin=DEVNULL
        )
        if await process.wait():
            raise RuntimeError(f"{program} {words} failed")

    async def say(self, text, session="cli:direct"):
        await self.run("nanobot", "agent", "-m", text, "-s", session)

    def configure(self, path, **values):
        config = section = json.loads((self.folder / "config.json").read_text())
        for name in path.split("."):
            section = section.setdefault(name, {})
        section.update(values)
        (self.folder / "config.json").write_text(json.dumps(config, indent=2, ensure_ascii=False))


async def use(bot, model_url, is_old):
    api, gateway = free_port(), free_port()
    await bot.run("nanobot", "onboard")
    bot.configure("agents.defaults", model="gpt-4o-mini", provider="custom")
    bot.configure("providers.custom", apiKey="made-up-model-key", apiBase=model_url)
    bot.configure("channels.websocket", enabled=False)
    for name, text in NOTES.items():
        with (bot.folder / "workspace" / name).open("a") as file:
            file.write(f"\n{text}")
    await bot.say("Save the tide skill")
    await bot.say("Set up my reminders")
    async with running([bot.venv / "bin/nanobot", "gateway", "--port", gateway], gateway, bot.home):
        await asyncio.sleep(3)
    await bot.say("Remind me to stretch", "telegram:1001")
    await bot.say("The regatta starts at nine", "telegram:-100200:topic:7")
    async with running([bot.venv / "bin/nanobot", "serve", "--port", api], api, bot.home) as server:
        for text in ("My locker is number 4417", "/help", "Save the tide skill again"):
            await server.ask("bob", text)
        if not is_old:
            await server.ask("bob", "/compact")
        await server.ask("bob", "Use $tides for Bergen")
    if is_old:
        for text in ("We sail to Shetland", "Pack the oilskins"):
            await bot.say(text, "cli:trip")
        await bot.run("python", "-c", IDLE_COMPACTION)
        bot.configure("agents.defaults", contextWindowTokens=10_000)
        await bot.say("Is it windy?", "api:bob")
        bot.configure("agents.defaults", contextWindowTokens=64_000)
    bot.configure("channels.telegram", enabled=True, token="123456:made-up-token", allowFrom=["1001", "carol"])


def keep(bot, package, model_url, target):
    """Without this machine's paths, and without the lines of nanobot's templates."""
    templates = {line for path in package.glob("templates/**/*.md") for line in path.read_text().splitlines()}
    shutil.rmtree(target, ignore_errors=True)
    for path in (path for pattern in KEPT for path in bot.folder.glob(pattern) if path.is_file()):
        text = path.read_text().replace(str(bot.home), HOME).replace(model_url, MODEL_URL)
        if path.suffix == ".md" and "skills" not in path.parts:
            text = "".join(f"{line}\n" for line in text.splitlines() if line not in templates)
        text = re.sub(
            r'("_command": true.*|)"content": "[^"]*commands:\\n(?:[^"\\]|\\.)*"', r'\1"content": "(help)"', text
        )
        if text.strip():
            (copy := target / path.relative_to(bot.folder)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text)


async def main(venv):
    (package,) = venv.glob("lib/*/site-packages/nanobot")
    (version,) = (path.stem.partition("-")[2] for path in package.parent.glob("nanobot_ai-*.dist-info"))
    with tempfile.TemporaryDirectory() as home:
        bot = Nanobot(venv, Path(home).resolve())
        async with Model() as server:
            await use(bot, server.url, is_old=version.startswith("0.2."))
        keep(bot, package, server.url, Path(__file__).with_name(version))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).absolute()))
