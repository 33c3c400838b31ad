"""Questions about a run's rollouts: search, ranking, groups and distributions."""
