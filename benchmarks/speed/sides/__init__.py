"""The work that is timed. Each function here runs in a process of its own, and returns JSON."""
