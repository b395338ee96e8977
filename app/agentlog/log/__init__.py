"""Event types, hashing, the store and subscriptions."""
