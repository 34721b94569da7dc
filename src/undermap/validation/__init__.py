"""Folds, scores, intervals and applicability, shared by every learner and command."""
