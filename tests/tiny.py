"""Tiny models with random weights, built on the spot."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from stealthrl.config import load_config
from stealthrl.data.reader import SAMPLE, read_records

TEXTS = [record.text for record in read_records(SAMPLE)]
VOCABULARY = 320
START, PAD, END, OTHER_END = 0, 1, 2, 3
CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}\n{{ message.content }}</s>\n{% endfor %}<s>assistant:"
)

# Four query heads on two of keys tell one way to fold them from another. The last three cannot share prompts.
_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
ARCHITECTURES = [
    ("llama", _HEADS),
    ("qwen2", _HEADS),
    ("qwen3", _HEADS),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ("mistral", {"sliding_window": 4}),
    ("gemma2", {"final_logit_softcapping": 2.0}),
    ("opt", {"ffn_dim": 96, "word_embed_proj_dim": 64, "init_std": 0.15, "dropout": 0.5}),
]


def tokenizer(framed=False):
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<s>", "<pad>", "</s>", "<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(TEXTS, trainer)
    if framed:
        bpe.post_processor = processors.RobertaProcessing(("</s>", END), ("<s>", START))
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=bpe, cls_token="<s>", sep_token="</s>", pad_token="<pad>"
        )
    # Padding with the end token, and two ids that stop, are what trips a mask built from token values.
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token="</s>", pad_token="</s>", chat_template=CHAT_TEMPLATE
    )


def language_model(folder: Path, architecture="llama", seed=0, **settings) -> str:
    torch.manual_seed(seed)
    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 1024,
        "bos_token_id": START,
        "eos_token_id": END,
        "pad_token_id": END,
        "initializer_range": 0.15,
    }
    if architecture != "gpt2":
        shape |= {"intermediate_size": 96, "num_key_value_heads": 1, "head_dim": 32}
    config = transformers.AutoConfig.for_model(architecture, **shape | settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.generation_config.update(eos_token_id=[END, OTHER_END], do_sample=True, top_k=2, repetition_penalty=2.0)
    return _save(folder, model, tokenizer())


def encoder(folder: Path, labels=None, architecture="roberta", **settings) -> str:
    """With labels it is a classifier."""
    torch.manual_seed(0)
    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "max_position_embeddings": 130,
        "initializer_range": 0.3,
    }
    config = transformers.AutoConfig.for_model(architecture, **shape | settings)
    if labels:
        config.id2label = dict(enumerate(labels))
    kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
    return _save(folder, kind.from_config(config), tokenizer(framed=True))


def labelled(texts):
    """AI texts are shouted, which a tiny model can learn to tell."""
    pieces = [text[start : start + 40] for text in texts for start in (0, 50, 100)]
    return [
        {"text": text.upper(), "label": "ai", "domain": "abbbb"[n % 5], "generator": "xyy"[n % 3] + str(n % 4)}
        if n % 2
        else {"text": text, "label": "human", "group": ["esl", "native"][n % 4 // 2], "domain": "abbbb"[n % 5]}
        for n, text in enumerate(pieces)
    ]


def leaning_judge(folder, bias, **settings):
    """It finds every rewrite faithful."""
    encoder(folder, ["entailment", "contradiction"], **settings)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():
        model.classifier.out_proj.bias[0] = bias
    model.save_pretrained(folder)
    return folder


def plain_spoken_model(folder, **settings):
    """It writes only short words, as a rewrite with a control character or a made-up word is never faithful."""
    language_model(folder, "gpt2", **settings)
    model, spelling = transformers.AutoModelForCausalLM.from_pretrained(folder), tokenizer()
    spelt = [spelling.decode([token]) for token in range(VOCABULARY)]
    plain = torch.tensor([text.isascii() and text[:1] == " " and text[1:].islower() for text in spelt])
    with torch.no_grad():  # The last hidden state's first number is fixed, and so gives each token a bias.
        model.transformer.ln_f.weight[0], model.transformer.ln_f.bias[0] = 0, 10
        model.lm_head.weight[:, 0] = torch.where(plain, 0, -5)
        model.lm_head.weight[END, 0] = 0.25
    model.save_pretrained(folder)
    return str(folder)


def _save(folder, model, its_tokenizer):
    model.save_pretrained(folder)
    its_tokenizer.save_pretrained(folder)
    return str(folder)


def settings(model: str) -> list[str]:
    """Overrides for quick steps with a tiny policy."""
    return [
        f"model={{name: '{model}', dtype: float32}}",
        "device=cpu",
        "lora={rank: 4, alpha: 8}",
        "rollout={engine: transformers, system_prompt: null, prompt: 'Reword: {text}'}",
        "rollout={group_size: 4, max_new_tokens: 12}",
        "trainer={groups_per_step: 2, learning_rate: 0.01}",
        "reward.mode=composite",
        "validation.sources=0",
    ]


ONLY_CUSTOM = "reward={detector_weight: 0, semantic_weight: 0, quality_weight: 0, fairness_weight: 0}"


def config(model: str, *overrides: str):
    return load_config(None, [*settings(model), *overrides])
