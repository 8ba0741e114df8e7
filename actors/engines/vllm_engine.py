"""Samples with vLLM, inside this process."""

import torch

from actors.engines.base import Engine, NamedTensors
from stealthrl.config.schema import Config
from stealthrl.models.hardware import GIB, memory_gib, resolve_dtype
from stealthrl.models.hub import fetch
from stealthrl.models.memory import kv_cache_bytes, model_shape, rollout_gib
from stealthrl.records import Completion


class VllmEngine(Engine):
    name = "vllm"

    def __init__(self, config: Config, device: str) -> None:
        from vllm import LLM

        super().__init__(config, device)
        dtype = resolve_dtype(config.model.dtype, device)
        self._dtype = getattr(torch, dtype)
        shape = model_shape(self._model_ref)
        total_gib = torch.cuda.get_device_properties().total_memory / GIB if device == "cuda" else memory_gib()
        self._llm = LLM(
            model=str(fetch(self._model_ref)),
            dtype=dtype,
            trust_remote_code=config.trust_remote_code,
            skip_tokenizer_init=True,
            max_model_len=self._chat.window,
            # Left to itself vLLM sizes its cache from all the memory there is, and wants most of a card free.
            kv_cache_memory_bytes=kv_cache_bytes(config, shape, dtype),
            gpu_memory_utilization=min(0.9, rollout_gib(config, shape, dtype) / total_gib),
            max_num_seqs=256,  # With the next, this bounds the activations that it warms up with.
            max_num_batched_tokens=max(2048, self._chat.window),
            # On a CPU, vLLM raises when it splits the prompt of a request that has a seed.
            enable_chunked_prefill=device != "cpu",
            enforce_eager=device == "cpu",
            generation_config="vllm",  # The model's own file would change the sampling.
            logprobs_mode="processed_logprobs",  # After temperature, as the learner takes them.
        )

    def _load_weights(self, weights: NamedTensors) -> None:
        cast = ((name, weight.to(self._dtype)) for name, weight in weights)
        self._llm.collective_rpc("reload_weights", kwargs={"weights_iterator": cast})
        if not self._llm.reset_prefix_cache():
            raise RuntimeError("vLLM kept cached prompts from the previous weights")

    def _generate(self, prompt_ids: list[tuple[int, ...]], seeds: list[tuple[int, ...]]) -> list[Completion]:
        from vllm import SamplingParams

        # A request for each sample: the n samples of one request would get neighbouring seeds.
        requests = [(ids, seed) for ids, group in zip(prompt_ids, seeds, strict=True) for seed in group]
        settings = {
            "temperature": self._rollout.temperature,
            "max_tokens": self._rollout.max_new_tokens,
            "stop_token_ids": sorted(self._chat.stop_ids),
            "logprobs": 0,
            "detokenize": False,
        }
        results = self._llm.generate(
            [{"prompt_token_ids": list(ids)} for ids, _ in requests],
            [SamplingParams(seed=seed, **settings) for _, seed in requests],
            use_tqdm=False,
        )
        completions = []
        for output in (result.outputs[0] for result in results):
            logprobs = [top[token].logprob for token, top in zip(output.token_ids, output.logprobs, strict=True)]
            completions.append(self._chat.completion(output.token_ids, logprobs))
        return completions
