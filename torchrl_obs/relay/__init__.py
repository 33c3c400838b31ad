"""Use the network without holding up the training loop. Nothing here knows what a metric is."""
