"""Predictors, learner and calibration together, and the file that holds them."""
