"""Estimates of the memory that each kind of process needs, from a model's config alone."""

from dataclasses import dataclass

from stealthrl.config import Config
from stealthrl.models.hardware import GIB
from stealthrl.models.hub import ModelRef, read_model_config

PROCESS_GIB = {"cpu": 0.3, "cuda": 1.3}  # Python with Torch; a CUDA context and a batch's activations.
# Tokens in a scorer's batch: enough to keep the device busy, few enough that the logits stay small.
BATCH_TOKENS = {"cpu": 512, "cuda": 4096}
LOGIT_TOKENS = {"cpu": 128, "cuda": 256}  # The learner and the reference make logits for this many at a time.
HELD_BATCHES = {"cpu": 1, "cuda": 2}  # Batches of a scorer's logits in memory. On a GPU, Torch caches freed ones.

_BYTES = {"float32": 4, "bfloat16": 2}
_MAX_KV_CACHE_BYTES = 8 * GIB  # Beyond this, vLLM queues the samples.


@dataclass(frozen=True)
class Shape:
    parameters: float
    layers: int
    hidden: int
    intermediate: int
    kv_width: int
    vocabulary: int

    @property
    def activations(self) -> int:
        """The values that one layer computes for a token."""
        return 11 * self.hidden + 3 * self.intermediate


# The large models that presets name, so that a laptop can plan a run without them.
_PRESET_SHAPES = {
    "Qwen/Qwen2.5-1.5B-Instruct": Shape(1.54e9, 28, 1536, 8960, 256, 151936),
    "Qwen/Qwen3-4B-Instruct-2507": Shape(4.02e9, 36, 2560, 9728, 1024, 151936),
    "EleutherAI/gpt-neo-2.7B": Shape(2.65e9, 32, 2560, 10240, 2560, 50257),
    "tiiuae/falcon-7b": Shape(6.92e9, 32, 4544, 18176, 64, 65024),
    "tiiuae/falcon-7b-instruct": Shape(6.92e9, 32, 4544, 18176, 64, 65024),
    "FacebookAI/roberta-large": Shape(0.355e9, 24, 1024, 4096, 1024, 50265),
    "roberta-large-openai-detector": Shape(0.355e9, 24, 1024, 4096, 1024, 50265),
}


def model_shape(model: ModelRef) -> Shape:
    if model.name in _PRESET_SHAPES:
        return _PRESET_SHAPES[model.name]
    config = read_model_config(model)
    config = config.get("text_config", config)

    def first(*keys: str, otherwise: int) -> int:
        return next((config[key] for key in keys if isinstance(config.get(key), int)), otherwise)

    hidden = first("hidden_size", "n_embd", "d_model", "dim", otherwise=768)
    layers = first("num_hidden_layers", "n_layer", "num_layers", "n_layers", otherwise=12)
    heads = first("num_attention_heads", "n_head", "num_heads", "n_heads", otherwise=1)
    head = first("head_dim", otherwise=hidden // heads)
    kv_width = first("num_key_value_heads", otherwise=heads) * head
    intermediate = first("intermediate_size", "n_inner", "ffn_dim", otherwise=4 * hidden)
    vocabulary = first("vocab_size", otherwise=0)

    feed_forward = (3 if "rms_norm_eps" in config else 2) * intermediate  # Models with RMSNorm use a gated MLP.
    per_layer = hidden * (2 * heads * head + 2 * kv_width + feed_forward)
    embeddings = vocabulary * hidden * (1 if config.get("tie_word_embeddings", True) else 2)
    return Shape(layers * per_layer + embeddings, layers, hidden, intermediate, kv_width, vocabulary)


def kv_cache_bytes(config: Config, shape: Shape, dtype: str) -> int:
    """The KV cache that a step's samples need, with each group's prompt stored once."""
    rollout = config.rollout
    block = 128  # vLLM hands out its cache in blocks of up to this many tokens.
    group = rollout.max_prompt_tokens + rollout.group_size * (rollout.usual_new_tokens + block)
    per_token = 2 * shape.layers * shape.kv_width * _BYTES[dtype]
    one_sample = (rollout.max_prompt_tokens + rollout.most_new_tokens + 2 * block) * per_token
    return max(one_sample, min(config.trainer.groups_per_step * group * per_token, _MAX_KV_CACHE_BYTES))


def inference_gib(shape: Shape, dtype: str, tokens: int) -> float:
    """Memory for the weights, and for the logits of `tokens` tokens with their log-softmax in float32."""
    return (shape.parameters * _BYTES[dtype] + tokens * shape.vocabulary * (4 + _BYTES[dtype])) / GIB


def rollout_gib(config: Config, shape: Shape, dtype: str) -> float:
    return inference_gib(shape, dtype, tokens=1024) + kv_cache_bytes(config, shape, dtype) / GIB


def reference_gib(config: Config, shape: Shape, dtype: str) -> float:
    activations = config.trainer.microbatch_tokens * shape.activations * _BYTES[dtype]
    return inference_gib(shape, dtype, _logit_tokens(config)) + activations / GIB


def learner_gib(config: Config, shape: Shape, dtype: str) -> float:
    tokens, width = config.trainer.microbatch_tokens, shape.activations
    lora = config.lora.rank * shape.layers * width * 16  # Weights, gradients and AdamW's two moments, in float32.
    # Gradient checkpointing keeps each layer's input, and the activations of one layer at a time.
    kept = shape.layers * shape.hidden + width if config.trainer.gradient_checkpointing else shape.layers * width
    return inference_gib(shape, dtype, 2 * _logit_tokens(config)) + (lora + tokens * kept * 4) / GIB


def _logit_tokens(config: Config) -> int:
    """Enough for either kind of model: one that shares prompts makes logits by chunk, and others by completion."""
    return max(*LOGIT_TOKENS.values(), config.rollout.most_new_tokens)
