"""The lifecycle of a process that writes to the log, and the operations that commands, APIs and the console share."""
