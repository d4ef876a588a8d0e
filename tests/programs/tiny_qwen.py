"""Writes a tiny random Qwen2 and a few Alpaca rows, laid out as the initializers would leave them."""

import json
import sys
from pathlib import Path

import datasets
import torch
from safetensors.torch import save_file
from torchtune.models import qwen2
from torchtune.models.qwen2._tokenizer import bytes_to_unicode
from torchtune.models.qwen2_5._tokenizer import QWEN2_5_SPECIAL_TOKENS

folder, sizes = Path(sys.argv[1]), json.loads(sys.argv[2])
model, data = folder / "model", folder / "dataset/data"
model.mkdir(parents=True)
data.mkdir(parents=True)
torch.manual_seed(0)
heads = {"num_heads": sizes["num_heads"], "num_kv_heads": sizes["num_kv_heads"]}
weights = qwen2.qwen2_tune_to_hf(qwen2.qwen2(**sizes).state_dict(), dim=sizes["embed_dim"], **heads)
save_file(weights, model / "model.safetensors")
config = {
    "num_attention_heads": sizes["num_heads"],
    "num_key_value_heads": sizes["num_kv_heads"],
    "hidden_size": sizes["embed_dim"],
    "tie_word_embeddings": False,
}
(model / "config.json").write_text(json.dumps(config))
(model / "vocab.json").write_text(json.dumps({token: byte for byte, token in bytes_to_unicode().items()}))
special = [{"content": token, "id": 256 + index} for index, token in enumerate(QWEN2_5_SPECIAL_TOKENS)]
(model / "tokenizer.json").write_text(json.dumps({"added_tokens": special}))
(model / "merges.txt").write_text("")
rows = [{"instruction": f"Say {n}", "input": "", "output": f"It is {n}."} for n in range(32)]
datasets.Dataset.from_list(rows).to_parquet(data / "train.parquet")
