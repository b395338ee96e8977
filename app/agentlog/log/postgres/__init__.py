"""The log on PostgreSQL, shared by several nodes. Importing its modules needs the extra `postgres`."""
