"""Read the logs of other trainers. A format is one module, which ``base.Importer`` describes."""
