"""The Torch side of training: the GRPO loss, the LoRA policy and the frozen reference."""
