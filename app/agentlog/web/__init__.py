"""The HTTP doors. Handlers parse, authorise, call the engine and project: no SQL, no run state."""
