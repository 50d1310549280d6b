from ctq_spark.cli import main

main()
