#!/usr/bin/env python3
"""`agentlog eval`, from this checkout."""

from command import run

if __name__ == "__main__":
    run("eval")
