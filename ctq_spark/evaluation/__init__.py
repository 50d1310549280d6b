"""Scoring models on clicks that they have not seen."""
