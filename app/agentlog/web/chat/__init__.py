"""Agents as models: the Chat Completions endpoint, for OpenAI's clients."""
