"""Plots for HTML reports."""
