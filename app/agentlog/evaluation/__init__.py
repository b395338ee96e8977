"""Testing a change against recorded runs.

Each case is a fork in a scratch log, under the changed definitions. Its journal calls a model only for a request that
is new, and never sends a write. Its verdict comes from comparing the two records.
"""
