"""The torchrl-obs command."""
