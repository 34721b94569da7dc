"""Predictors: their values at points and on grid tiles."""
