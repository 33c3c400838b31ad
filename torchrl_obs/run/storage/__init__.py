"""How ``Run`` gets at its files: segments, their parts, and what stays in memory."""
