"""A model that runs in this process, on mistral.rs."""

import importlib.util
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio

from agentloop.config import ModelSettings
from agentloop.errors import ConfigError, ModelError
from agentloop.providers.model import ChatMessage, LLMResponse, Model, ModelRequest, TextSink, Usage

# A CPU reads only tens of tokens a second, so a longer prompt would mean minutes of silence.
_DEFAULT_WINDOW = 2048
_REPLY_TOKENS = 512
_HELPER_REPLY_TOKENS = 200
_MODEL_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "tokenizer.model"]
_CHOICES = """\
{name} runs in this process and needs the `local` extra, which is not installed. Choose one:
  - Install it. In a checkout of agentloop: pip install ".[local]"
  - Name a hosted model and set its key: agentloop chat --model openai/gpt-4o-mini
  - Use a server of your own: agentloop chat --model ollama_chat/llama3.2
`agentloop init` writes a configuration that keeps the choice."""


class LocalModel(Model):
    is_tiny = True
    retries = 0

    def __init__(self, settings: ModelSettings) -> None:
        if not all(importlib.util.find_spec(package) for package in ("mistralrs", "huggingface_hub")):
            raise ConfigError(_CHOICES.format(name=settings.name))
        self.name = settings.name
        self.context_window = settings.context_window or _DEFAULT_WINDOW
        self.timeout_seconds = settings.timeout_seconds
        self._params = settings.params
        self._runner: Any = None
        self._loading = anyio.Lock()

    async def prepare(self) -> None:
        async with self._loading:
            if self._runner is None:
                self._runner = await anyio.to_thread.run_sync(self._load, abandon_on_cancel=True)

    @property
    def may_omit_think_tag(self) -> bool:
        return True

    async def complete(self, request: ModelRequest, on_text: TextSink) -> LLMResponse:
        await self.prepare()
        pieces: list[str] = []
        finish_reason, usage = "stop", None
        try:
            # Dropping the iterator, as a cancellation does, ends the generation.
            chunks = await anyio.to_thread.run_sync(self._start, request)
            while chunk := await anyio.to_thread.run_sync(next, chunks, None, abandon_on_cancel=True):
                if text := chunk.choices[0].delta.content:
                    pieces.append(text)
                    on_text(text)
                finish_reason = chunk.choices[0].finish_reason or finish_reason
                if chunk.usage:
                    usage = Usage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens)
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"{self.name}: {error}") from None
        return LLMResponse("".join(pieces), finish_reason=finish_reason, usage=usage)

    def priced(self, usage: Usage) -> Usage:
        return replace(usage, cost=0)

    async def aclose(self) -> None:
        self._runner = None

    def _load(self) -> Any:
        folder = _model_folder(self.name.removeprefix("local/"))
        os.environ.setdefault("RUST_LOG", "off")
        import mistralrs

        try:
            return mistralrs.Runner(mistralrs.Which.Plain(str(folder)), in_situ_quant="Q8_0", token_source="none")
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"Cannot load {self.name}: {error}") from None

    def _start(self, request: ModelRequest) -> Any:
        import mistralrs

        most = _REPLY_TOKENS if request.purpose == "turn" else _HELPER_REPLY_TOKENS
        options = {"max_tokens": most, "temperature": 0.0, **self._params}
        messages = [_plain(message) for message in request.messages]
        return self._runner.send_chat_completion_request(
            mistralrs.ChatCompletionRequest(model="default", messages=messages, stream=True, **options)
        )


def _plain(message: ChatMessage) -> dict[str, str]:
    """Tool use by an earlier model, as text."""
    if message.role == "tool":
        return {"role": "user", "content": f"[Tool result] {message.content}"}
    calls = [f"[Called {call.name} with {call.arguments}]" for call in message.tool_calls]
    return {"role": message.role, "content": "\n".join([message.content, *calls]).strip()}


def _model_folder(source: str) -> Path:
    if (folder := Path(source).expanduser()).is_dir():
        if not _is_complete(folder):
            raise ConfigError(
                f"{folder} does not hold a model: it needs config.json, a tokenizer and safetensors files."
            )
        return folder
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(source, "config.json")
        if isinstance(cached, str) and _is_complete(Path(cached).parent):
            return Path(cached).parent
        return Path(snapshot_download(source, allow_patterns=_MODEL_FILES, ignore_patterns=["*/*"]))
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(f"{source} is not a folder, and could not be downloaded from Hugging Face: {cause}") from None


def _is_complete(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    weights = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
    return all(
        (folder / name).exists() for name in ("config.json", "tokenizer.json", "tokenizer_config.json", *weights)
    )
