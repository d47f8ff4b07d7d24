"""Downloads a small chat model from Hugging Face, and converts it to the format that llama.cpp reads.

llama.cpp's own converter needs PyTorch, which is many times larger than the model.
"""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (It teaches NumPy the weights' type, bfloat16.)
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from rheostat.sandbox import binaries

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def model_file():
    """Returns the path of the converted model, which is kept beside the sandbox's programs."""
    path = binaries.cache_directory() / f"{MODEL.partition('/')[2]}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        _convert(draft)
        draft.replace(path)
    return path


def _convert(path):
    writer, config = gguf.GGUFWriter(path, "llama"), _settings("config.json")
    _describe_shape(writer, config)
    _describe_tokenizer(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        weights = stored.astype("float32")
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = weights[_interleaved(len(weights), head_size)]
        writer.add_tensor(names.get_name(name.removesuffix(".weight")) + ".weight", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _interleaved(rows, head_size):
    """Returns the order of rows for llama.cpp, which rotates neighbours and not the two halves of a head."""
    return [
        head + half + row
        for head in range(0, rows, head_size)
        for row in range(head_size // 2)
        for half in (0, head_size // 2)
    ]


def _describe_shape(writer, config):
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[key])


def _describe_tokenizer(writer, config):
    tokenizer = _settings("tokenizer.json")
    by_number = dict(sorted((number, token) for token, number in tokenizer["model"]["vocab"].items()))
    control = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(list(by_number.values()))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if number in control else gguf.TokenType.NORMAL for number in by_number]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_settings("tokenizer_config.json")["chat_template"])


def _settings(file):
    return json.loads(Path(hf_hub_download(MODEL, file)).read_text(encoding="utf-8"))
