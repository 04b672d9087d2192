"""Scores and explanations from saved models."""
