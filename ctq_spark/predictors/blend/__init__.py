"""The default model: counts propose candidates, and a small network orders them."""
