"""The Spark stages that feed the numeric core and the predictors."""
