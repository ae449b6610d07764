"""Private installations and throwaway clusters, for the demo, the tests and the benchmark.

`installation`, `cluster` and `sandbox` use the standard library only, so the demo needs no virtualenv.
"""
