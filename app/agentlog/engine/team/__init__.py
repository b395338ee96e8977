"""Runs for the operator's own callers: starting them, their sessions, and their history."""
