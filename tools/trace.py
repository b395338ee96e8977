#!/usr/bin/env python3
"""`agentlog trace`, from this checkout."""

from command import run

if __name__ == "__main__":
    run("trace")
