"""The Torch side of training: the GRPO loss, the LoRA policy, the frozen reference and a detector's fine-tuning."""
