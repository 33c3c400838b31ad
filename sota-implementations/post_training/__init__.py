"""What the GRPO and Expert Iteration recipes share. Start reading at ``loop.py``."""
