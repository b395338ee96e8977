"""Exporting runs as OpenTelemetry traces.

`job` follows the log in the server. The spans are made and sent by `exporter`, in a process of its own: the official
library is pure Python, and in the server it would add about a third to the processor time of a short run.
"""
