"""Exporting runs as OpenTelemetry traces.

`job` follows the log in the server. The spans are made and sent by `exporter`, in a process of its own: the official
library takes longer over a run's spans than the server takes over the run, and would hold the GIL meanwhile.
"""
