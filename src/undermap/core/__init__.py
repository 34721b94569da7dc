"""Errors, progress, threads, the cache and atomic writes."""
