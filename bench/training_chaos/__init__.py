"""Kills the workers of a PyTorch job at random moments, and checks its result. bench/chaos runs it."""
