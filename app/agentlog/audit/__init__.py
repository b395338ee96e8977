"""Verification, export, replay, forks and erasure."""
