"""Safetensors to GGUF, for the Llama family.

llama.cpp's own converter needs torch and transformers, gigabytes of packages for one model.
This one needs numpy, and holds one tensor at a time. It refuses what it would get subtly wrong.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from . import OnProgress, Refusal

ARCHITECTURES = {
    "LlamaForCausalLM": gguf.MODEL_ARCH.LLAMA,
    "SmolLM3ForCausalLM": gguf.MODEL_ARCH.SMOLLM3,
}
STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (LLAMA_3_WORDS, "ByteLevel"): "llama-bpe",
}
"""llama.cpp's name for each way to split text, by the steps that tokenizer.json lists."""
ROWS_AT_ONCE = 64
"""Few enough to stay in the processor's cache."""


@dataclass(frozen=True, slots=True)
class Tensor:
    """The name, shape, type and location of one tensor in a safetensors file."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    file: Path
    offset: int

    @property
    def quantized(self) -> bool:
        """Whether its shape allows 8-bit quantization."""
        block, _ = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType.Q8_0]
        return len(self.shape) == 2 and self.shape[1] % block == 0

    @property
    def kind(self) -> gguf.GGMLQuantizationType:
        """Its type in the GGUF file."""
        return gguf.GGMLQuantizationType["Q8_0" if self.quantized else "F32"]

    @property
    def converted_size(self) -> int:
        """Its size in the GGUF file, in bytes."""
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.kind))


class Checkpoint:
    """A safetensors model in a folder. The constructor checks it without needing the weights."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config = self._read("config.json")
        self._tokenizer = self._read("tokenizer.json")
        name = (self._config.get("architectures") or ["unknown"])[0]
        if name not in ARCHITECTURES:
            raise unconvertible(f"its architecture is {name}")
        self._rope = self._config.get("rope_parameters") or self._config
        if self._config.get("rope_scaling") or self._rope.get("rope_type") not in (None, "default"):
            raise unconvertible("it has scaled positions")
        if self._config.get("quantization_config"):
            raise unconvertible("its weights are already quantized")
        self._architecture = ARCHITECTURES[name]
        self._pre_tokenizer = pre_tokenizer_of(self._tokenizer)
        self._heads: int = self._config["num_attention_heads"]
        self._key_heads: int = self._config.get("num_key_value_heads") or self._heads

    def convert(self, target: Path, on_progress: OnProgress) -> None:
        """Write the model with 8-bit weights."""
        writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[self._architecture])
        self._add_dimensions(writer)
        self._add_vocabulary(writer)
        tensors = [
            t for file in sorted(self._folder.glob("*.safetensors")) for t in list_tensors(file)
        ]
        names = gguf.get_tensor_name_map(self._architecture, self._config["num_hidden_layers"])
        for tensor in tensors:
            name = names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))
            if name is None:
                raise unconvertible(f"its tensor {tensor.name} is unknown")
            size = tensor.converted_size
            writer.add_tensor_info(name, tensor.shape, np.dtype("f4"), size, tensor.kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, sum(tensor.converted_size for tensor in tensors)
        for tensor in tensors:
            writer.write_tensor_data(self._converted(tensor))
            done += tensor.converted_size
            on_progress(done, total)
        writer.close()

    def _converted(self, tensor: Tensor) -> NDArray[Any]:
        count = math.prod(tensor.shape)
        rows = np.fromfile(tensor.file, STORED_AS[tensor.dtype], count, offset=tensor.offset)
        rows = rows.reshape(tensor.shape)
        if ".q_proj." in tensor.name:
            rows = interleave(rows, self._heads)
        elif ".k_proj." in tensor.name:
            rows = interleave(rows, self._key_heads)
        batches = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
        return np.concatenate([gguf.quantize(to_float32(batch), tensor.kind) for batch in batches])

    def _add_dimensions(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        head_size = config.get("head_dim") or config["hidden_size"] // self._heads
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(self._key_heads)
        writer.add_key_length(head_size)
        writer.add_value_length(head_size)
        writer.add_rope_dimension_count(head_size)
        writer.add_rope_freq_base(self._rope.get("rope_theta", 10_000.0))
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    def _add_vocabulary(self, writer: gguf.GGUFWriter) -> None:
        size = self._config["vocab_size"]
        tokens = [f"[PAD{number}]" for number in range(size)]
        kinds = [gguf.TokenType.UNUSED] * size
        for text, number in self._tokenizer["model"]["vocab"].items():
            tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
        for added in self._tokenizer.get("added_tokens", ()):
            tokens[added["id"]] = added["content"]
            kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._pre_tokenizer)
        writer.add_token_list(tokens)
        writer.add_token_types(kinds)
        special = gguf.SpecialVocab(self._folder, load_merges=True, n_vocab=size)
        # For some tokenizers llama.cpp would add one unless told not to.
        special.add_special_token.setdefault("bos", False)
        special.add_to_gguf(writer, quiet=True)

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self._folder / name).read_bytes())
        except (FileNotFoundError, ValueError):
            raise unconvertible(f"its {name} is missing or is not JSON") from None


def unconvertible(reason: str) -> Refusal:
    """Return the error for a model that cannot be converted."""
    return Refusal(
        f"the repository has no GGUF file, and hostd cannot convert it: {reason}. "
        "Name a GGUF repository of the same model."
    )


def pre_tokenizer_of(tokenizer: dict[str, Any]) -> str:
    """Return llama.cpp's name for the way a tokenizer splits text."""
    whole = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(
        step.get("pattern", {}).get("Regex") or step.get("type")
        for step in whole.get("pretokenizers", [whole])
    )
    if tokenizer["model"].get("type") != "BPE" or steps not in PRE_TOKENIZERS:
        raise unconvertible("its tokenizer is of an unknown kind")
    return PRE_TOKENIZERS[steps]


def list_tensors(file: Path) -> Iterator[Tensor]:
    """List a file's tensors. It starts with the length of a JSON table, and then that table."""
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        table = json.loads(stream.read(length))
    table.pop("__metadata__", None)
    for name, entry in table.items():
        if entry["dtype"] not in STORED_AS:
            raise unconvertible(f"its weights are {entry['dtype']}")
        offset = 8 + length + entry["data_offsets"][0]
        yield Tensor(name, tuple(entry["shape"]), entry["dtype"], file, offset)


def interleave(rows: NDArray[Any], heads: int) -> NDArray[Any]:
    """Reorder rows for rotary positions: transformers pairs halves, llama.cpp pairs neighbours."""
    halves = rows.reshape(heads, 2, -1, *rows.shape[1:])
    return halves.swapaxes(1, 2).reshape(rows.shape)


def to_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    """Convert 16-bit or 32-bit weights to float32."""
    if values.dtype == np.uint16:  # numpy has no bfloat16, which is the top half of a float32
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)
