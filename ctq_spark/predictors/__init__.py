"""One file a model: its learned arrays, and how it scores a batch of contexts."""
