"""The Delta tables: their schemas, reads and writes, and the record of runs."""
