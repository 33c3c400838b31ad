"""Figures, the dashboard and the single-file pages."""
