"""Each module here makes one table of the report, and is found by being here.

It has a docstring whose first line says what it measures, and `run(bench: Bench) -> Table`.
With `DEFAULT = False` it runs only when named.
"""
