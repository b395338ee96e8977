"""Notices: signed webhooks about the log, for apps and for the operator.

`sender` follows the log into a durable queue and empties that, `receivers` says who is told of what, and `bodies` says
what they are told. Attempts are not events: each would call for a checkpoint, and that for a notice.
"""
