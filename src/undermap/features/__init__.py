"""Which predictors a model has, at what scale and year, as one matrix for points or a tile."""
