"""The crash drill. docs/drill.md describes it."""
