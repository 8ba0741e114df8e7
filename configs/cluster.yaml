# Eight 48 GB cards, on the two groups of hosts in the launcher's cluster.yaml. Scorers take more when they are busy.
extends: gpu
gpu_memory_gib: 44
trainer:
  groups_per_step: 32
  max_staleness: 1
  microbatch_tokens: 2048
  gradient_checkpointing: false
resources:
  rollout: {replicas: 4, cpus: 4, gpus: 1, custom: {trainer: 1}}
  learner: {cpus: 4, gpus: 1, custom: {trainer: 1}}
  reference: {cpus: 4, gpus: 1, custom: {trainer: 1}}
  scorers: {replicas: 1, max_replicas: 2, cpus: 1, gpus: 0.25, custom: {scorer: 1}}
  fast-detectgpt: {gpus: 1}
  binoculars: {gpus: 1}
