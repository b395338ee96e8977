"""Admission, the life of a run, the journal, budgets and strategies."""
