"""Runs build/bench/simulate, for bench/predict and bench/plot."""
