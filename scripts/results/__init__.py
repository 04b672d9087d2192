"""Generates the tables of docs/results.md and the figure of the README."""
