"""Prediction heads, one for each label level."""
