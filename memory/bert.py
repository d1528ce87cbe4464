"""Runs a small BERT from its published weights, with NumPy. PyTorch would be ten times our size."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from django.conf import settings
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Encoding, Tokenizer

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
AT_ONCE = 4  # More would not stay in the processor's cache.
_WORDS = "embeddings.word_embeddings.weight"


def _folder_of(name: str) -> Path:
    """A folder that the operator has named, or else a model on Hugging Face, fetched once."""
    if Path(name).is_dir():
        return Path(name)
    disable_progress_bars()
    fetch = partial(hf_hub_download, name, cache_dir=settings.AGENTSTATE_CACHE / "models")
    try:
        paths = [fetch(file, local_files_only=True) for file in FILES]
    except LocalEntryNotFoundError:
        paths = [fetch(file) for file in FILES]
    return Path(paths[0]).parent


class Bert:
    def __init__(self, name: str, max_tokens: int) -> None:
        folder = _folder_of(name)
        self._config = json.loads((folder / "config.json").read_text())
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_tokens)
        stored = safe_open(folder / "model.safetensors", "numpy")
        names = {name.removeprefix("bert."): name for name in stored.keys()}  # noqa: SIM118
        self._words = stored.get_slice(names.pop(_WORDS))  # Most of the file, so it stays there.
        self._weights = {short: stored.get_tensor(name) for short, name in names.items()}

    def states(self, texts: Sequence[str | tuple[str, str]]) -> Iterator[NDArray]:
        """For each text or pair of texts, the last layer's vector for each of its tokens."""
        for start in range(0, len(texts), AT_ONCE):
            some = (
                text if isinstance(text, tuple) else (text,)
                for text in texts[start : start + AT_ONCE]
            )
            yield from self._states([self._tokenizer.encode(*pair) for pair in some])

    def _states(self, texts: Sequence[Encoding]) -> list[NDArray]:
        ends = np.cumsum([len(encoding) for encoding in texts])[:-1]
        # End to end, so that nothing is padded. Only attention takes them one by one.
        states = np.concatenate([self._input(encoding) for encoding in texts])
        states = self._norm(states, "embeddings.LayerNorm")
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            parts = (
                np.split(self.dense(states, f"{layer}.attention.self.{name}"), ends)
                for name in ("query", "key", "value")
            )
            attended = np.concatenate([*map(self._attend, *parts)])
            states = self._add(states, attended, f"{layer}.attention.output")
            inner = _gelu(self.dense(states, f"{layer}.intermediate.dense"))
            states = self._add(states, inner, f"{layer}.output")
        return np.split(states, ends)

    def dense(self, given: NDArray, name: str) -> NDArray:
        result: NDArray = given @ self._weights[f"{name}.weight"].T
        result += self._weights[f"{name}.bias"]
        return result

    def _input(self, text: Encoding) -> NDArray:
        words: NDArray = np.stack([self._words[token] for token in text.ids])
        words += self._weights["embeddings.position_embeddings.weight"][: len(text)]
        words += self._weights["embeddings.token_type_embeddings.weight"][text.type_ids]
        return words

    def _attend(self, *query_key_value: NDArray) -> NDArray:
        length, heads = len(query_key_value[0]), self._config["num_attention_heads"]
        query, key, value = (
            projection.reshape(length, heads, -1).swapaxes(0, 1) for projection in query_key_value
        )
        scores = query @ key.swapaxes(1, 2) * query.shape[-1] ** -0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        attended: NDArray = shares @ value / shares.sum(axis=-1, keepdims=True)
        return attended.swapaxes(0, 1).reshape(length, -1)

    def _add(self, states: NDArray, given: NDArray, name: str) -> NDArray:
        return self._norm(states + self.dense(given, f"{name}.dense"), f"{name}.LayerNorm")

    def _norm(self, states: NDArray, name: str) -> NDArray:
        states = states - states.mean(axis=-1, keepdims=True)
        states /= np.sqrt(np.square(states).mean(axis=-1, keepdims=True) + 1e-12)
        scaled: NDArray = states * self._weights[f"{name}.weight"]
        scaled += self._weights[f"{name}.bias"]
        return scaled


def _gelu(values: NDArray) -> NDArray:
    """The usual approximation, since NumPy has no error function."""
    result: NDArray = np.tanh(values * (0.7978846 + 0.0356774 * values * values))
    result += 1
    result *= values
    result *= 0.5
    return result
