"""The entry point for spark-submit. Its arguments are those of `ctq`."""

from ctq_spark.cli import main

if __name__ == "__main__":
    main()
