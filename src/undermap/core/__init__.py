"""Errors, progress, threads, the cache and the guard on outputs."""
