"""Kriging on embeddings: a Gaussian process over embeddings, ground distance and covariates."""
