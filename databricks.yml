# databricks bundle deploy --var input=/Volumes/main/web/logs,output=main.ctq,state=/Volumes/main/ctq/state
# Not deployed to a real workspace by the tests; docs/deploying.md says what they cover.
bundle:
  name: ctq-spark

variables:
  input:
    description: The logs, as a folder in a volume, or a table of events
  output:
    description: The catalog.schema for the tables
  state:
    description: A folder in a volume for the visitor key, the lease and the report

artifacts:
  wheel:
    type: whl
    path: .
    build: python3 -m pip wheel --no-deps --wheel-dir dist .

resources:
  jobs:
    ctq:
      name: ctq
      max_concurrent_runs: 1
      schedule:
        quartz_cron_expression: 0 0 3 * * ?
        timezone_id: UTC
      tasks:
        - task_key: run
          environment_key: ctq
          # Databricks retries whatever the exit code, and a refused run would only be refused again.
          max_retries: 0
          python_wheel_task:
            package_name: ctq_spark
            entry_point: ctq
            parameters: ["run", "--input", "${var.input}", "--output", "${var.output}", "--set", "state=${var.state}"]
      environments:
        - environment_key: ctq
          spec:
            environment_version: "4"
            # Without the extra `spark`: installing pyspark breaks a Databricks session.
            dependencies:
              - ./dist/*.whl

targets:
  default:
    default: true
