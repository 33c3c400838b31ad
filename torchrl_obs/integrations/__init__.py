"""Record the runs of other libraries' trainers."""
