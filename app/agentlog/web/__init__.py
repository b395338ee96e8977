"""The HTTP APIs and the console. Handlers parse, authorise, call an operation and project: no SQL, no run state."""
