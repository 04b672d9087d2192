"""Expands configs into planned runs, identifies them, and executes a single run."""
