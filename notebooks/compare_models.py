# Databricks notebook source
# MAGIC %md
# MAGIC # Comparing models
# MAGIC Trains models on the earlier views, and scores them on the newest tenth. Nothing is published.

# COMMAND ----------

dbutils.widgets.text("output", "main.ctq_trial", "catalog.schema")
dbutils.widgets.text("state", "/Volumes/main/ctq_trial/state", "A folder in a volume")
dbutils.widgets.text("models", "blend,ctqhmm,markov,popular", "Models, or all")
output, state, models = map(dbutils.widgets.get, ["output", "state", "models"])

# COMMAND ----------

from pyspark.sql import functions as F

from ctq_spark import Config, pipeline

pipeline.evaluate(spark, Config(output=output, state=state, models=models))

evaluations = spark.table(f"{output}.evaluations")
newest = evaluations.orderBy(F.desc("finished")).first()["evaluation_id"]
scores = evaluations.where(F.col("evaluation_id") == newest).where("subset = 'all'")

# COMMAND ----------

# MAGIC %md ## Mean reciprocal rank in lists of 20
# MAGIC `low` and `high` bound a 95% interval.

# COMMAND ----------

mrr = scores.where("metric = 'mrr' AND cutoff = 20")
display(mrr.select("task", "model", "value", "low", "high", "questions").orderBy("task", F.desc("value")))

# COMMAND ----------

# MAGIC %md ## Every metric, by model

# COMMAND ----------

by_model = scores.groupBy("task", "metric", "cutoff").pivot("model").agg(F.round(F.first("value"), 3))
display(by_model.orderBy("task", "metric", "cutoff"))
