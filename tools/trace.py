#!/usr/bin/env python3
"""`agentlog trace`, from this checkout."""

import sys

sys.path[0] += "/.."  # the checkout in place of this folder, whose trace.py would hide the standard module

from app.cli import main

main(["trace", *sys.argv[1:]], prog_name="agentlog")
