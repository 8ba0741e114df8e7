# One 80 GB card, which vLLM, the learner, the reference and the scorers share.
device: cuda
gpu_memory_gib: 79
model:
  name: Qwen/Qwen3-4B-Instruct-2507
data:
  allow_sample: false
rollout:
  engine: vllm
  draws: 4
trainer:
  max_steps: 500
  groups_per_step: 16
  learning_rate: 2e-5
  # A fast card waits for Python on small microbatches, so few large ones are quicker even with recomputation.
  microbatch_tokens: 8192
  gradient_checkpointing: true
validation:
  sources: 256
  every_steps: 25
reward:
  mode: faithful
  detectors:
    - roberta-base-openai-detector
    - name: fast-detectgpt
      model: EleutherAI/gpt-neo-2.7B
evaluation:
  rewritten_texts: 2000
  detectors:
    - {name: binoculars, model: tiiuae/falcon-7b-instruct, observer_model: tiiuae/falcon-7b}
    - {name: likelihood, model: EleutherAI/gpt-neo-2.7B}
    - {name: log-rank, model: EleutherAI/gpt-neo-2.7B}
    - {name: lrr, model: EleutherAI/gpt-neo-2.7B}
    - {name: entropy, model: EleutherAI/gpt-neo-2.7B}
    - roberta-large-openai-detector
semantic:
  model: FacebookAI/roberta-large
scoring:
  dtype: auto
