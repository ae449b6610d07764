"""Times scd2 beside real dbt and hand-tuned SQL, on one throwaway server."""
