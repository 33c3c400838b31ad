"""Bring the reports of other ranks and of Ray actors to the process that publishes them."""
