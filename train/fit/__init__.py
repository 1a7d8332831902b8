"""Training: the plan, the loop and one step."""
