"""The process that Spark forks its Python workers from, with the work that they would each repeat done once."""

import gc
import importlib
import sys

PRELOADED = ("pyspark.sql.pandas.serializers", "pyspark.worker", "ctq_spark.ingest.plan", "ctq_spark.training.counting")


def main() -> None:
    """Serve workers until Spark stops."""
    # Spark puts a zipped pyspark and a jar first on the path. A zip has no bytecode, and Spark 4.0 lists both again for
    # every task. This interpreter has pyspark installed.
    sys.path[:] = [entry for entry in sys.path if not entry.endswith(("pyspark.zip", "-src.zip", ".jar"))]
    for entry in set(sys.path_importer_cache) - set(sys.path):
        del sys.path_importer_cache[entry]
    gc.disable()
    for module in PRELOADED:
        importlib.import_module(module)
    importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
    # A worker collects garbage after every task; this keeps the libraries out of that search.
    gc.freeze()
    gc.enable()
    importlib.import_module("pyspark.daemon").manager()


if __name__ == "__main__":
    main()
