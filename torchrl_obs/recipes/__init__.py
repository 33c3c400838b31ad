"""``log_training_metrics`` for TorchRL's own GRPO and Expert Iteration scripts."""
