"""The numeric core: arrays in, arrays out. Nothing here imports Spark."""
