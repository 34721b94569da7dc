"""Studies that return tables and draw nothing."""
