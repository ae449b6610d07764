name: scd2
version: 0.2.0
config-version: 2
# dbt 2 lacks adapter calls that the macros use.
require-dbt-version: [">=1.9.0", "<2.0.0"]
