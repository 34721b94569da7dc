"""Presets and the pure formulas of each field."""
