"""Writes models with the shapes of the `gpu` preset's and random weights, for timing on a host without the hub.

Each goes into a folder with its hub name, so a command that is run in OUT takes it for the real one. All share one
tokenizer. The NLI models find everything entailed, which is their most costly case.
"""

from pathlib import Path
from typing import Annotated, Any

import torch
import transformers
import typer

from benchmarks.speed.work import DEVICE

_LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
_ROBERTA = {"model_type": "roberta", "max_position_embeddings": 514}
_FALCON = {"model_type": "falcon"}
_BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
_DEBERTA_NLI = {
    "model_type": "deberta-v2",
    "relative_attention": True,
    "position_buckets": 256,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
    "id2label": dict(enumerate(["entailment", "neutral", "contradiction"])),
}

# What differs from transformers' defaults for each type.
LANGUAGE_MODELS: dict[str, dict[str, Any]] = {
    "Qwen/Qwen3-4B-Instruct-2507": {
        "model_type": "qwen3",
        "hidden_size": 2560,
        "intermediate_size": 9728,
        "num_hidden_layers": 36,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
    },
    "EleutherAI/gpt-neo-2.7B": {
        "model_type": "gpt_neo",
        "hidden_size": 2560,
        "num_layers": 32,
        "num_heads": 20,
        "attention_types": [[["global", "local"], 16]],
    },
    "tiiuae/falcon-7b": _FALCON,
    "tiiuae/falcon-7b-instruct": _FALCON,
    "gpt2": {"model_type": "gpt2"},
}
CLASSIFIERS: dict[str, dict[str, Any]] = {
    "roberta-base-openai-detector": _ROBERTA,
    "roberta-large-openai-detector": _ROBERTA | _LARGE,
    "FacebookAI/roberta-large": _ROBERTA | _LARGE,
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli": _DEBERTA_NLI | _BASE,
    "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli": _DEBERTA_NLI | _LARGE,
}


def main(out: Path, tokenizer: Annotated[str, typer.Option(help="RoBERTa's")] = "distilroberta-base") -> None:
    for name, settings in (LANGUAGE_MODELS | CLASSIFIERS).items():
        generates = name in LANGUAGE_MODELS
        kind = transformers.AutoModelForCausalLM if generates else transformers.AutoModelForSequenceClassification
        with torch.device(DEVICE):
            model = kind.from_config(transformers.AutoConfig.for_model(**settings), dtype=torch.bfloat16)
        if "id2label" in settings:
            *_, head = (layer for layer in model.modules() if isinstance(layer, torch.nn.Linear))
            head.bias.data[0] = 10
        model.save_pretrained(out / name)
        window = 512 if settings["model_type"] in ("roberta", "deberta-v2") else 1024
        transformers.AutoTokenizer.from_pretrained(tokenizer, model_max_length=window).save_pretrained(out / name)


if __name__ == "__main__":
    typer.run(main)
