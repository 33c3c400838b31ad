"""Say what went wrong in a run and when, and halt the runs that are lost."""
