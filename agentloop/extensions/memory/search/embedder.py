"""A local sentence-embedding model. Loading it and using it both block, so call them off the event loop."""

import hashlib
from pathlib import Path

from agentloop.errors import ConfigError
from agentloop.extensions.memory.search.query import Vector
from agentloop.extensions.memory.search.terms import digest
from agentloop.text import clean

_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_MOST_TOKENS = 256
_MOST_CHARACTERS = 8 * _MOST_TOKENS


class Embedder:
    """`source` is a Hugging Face id or a folder, with a tokenizer and the ONNX export of a mean-pooled model."""

    def __init__(self, source: str, threads: int = 1) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer

            tokenizer, weights = _files(source)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            self._session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_file(str(tokenizer))
        except ImportError as error:
            raise ConfigError(f"Semantic search needs the `semantic` extra: {error.name} is not installed.") from None
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise ConfigError(f"Cannot load the embedding model {source}: {cause}") from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        with weights.open("rb") as file:
            self.model = digest(hashlib.file_digest(file, "sha256").hexdigest())
        """Follows the weights, not their name or place."""

    def embed(self, text: str, speaker: str | None = None) -> Vector:
        """One text at a time: in a quantised model, the others of a batch would change its vector."""
        import numpy as np

        spoken = f"{speaker}: {text}" if speaker else text
        ids = np.array([self._tokenizer.encode(clean(spoken[:_MOST_CHARACTERS])).ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {given.name: known[given.name] for given in self._session.get_inputs()})[0]
        mean = states[0].mean(axis=0)
        return Vector(self.model, np.round(mean * 127 / (np.abs(mean).max() or 1)).astype(np.int8).tobytes())


def _files(source: str) -> tuple[Path, Path]:
    if (folder := Path(source).expanduser()).is_dir():
        found = _files_in(folder)
    else:
        found = _cached(source) or _downloaded(source)
    if not found:
        raise FileNotFoundError(f"it needs {_TOKENIZER} and one of {', '.join(_WEIGHTS)}")
    return found


def _files_in(folder: Path) -> tuple[Path, Path] | None:
    weights = next((folder / name for name in _WEIGHTS if (folder / name).exists()), None)
    return (folder / _TOKENIZER, weights) if weights and (folder / _TOKENIZER).exists() else None


def _cached(source: str) -> tuple[Path, Path] | None:
    from huggingface_hub import try_to_load_from_cache

    tokenizer = try_to_load_from_cache(source, _TOKENIZER)
    return _files_in(Path(tokenizer).parent) if isinstance(tokenizer, str) else None


def _downloaded(source: str) -> tuple[Path, Path] | None:
    from huggingface_hub import snapshot_download

    for weights in _WEIGHTS:
        if found := _files_in(Path(snapshot_download(source, allow_patterns=[_TOKENIZER, weights]))):
            return found
    return None
