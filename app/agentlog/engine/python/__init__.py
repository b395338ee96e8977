"""Agents of the kind `python`: users' own code, with each call that it makes to the outside as a step of the journal.

The code runs again from its start on recovery, after a long wait, and in a replay. Recorded steps then give their
recorded results, in the recorded order. docs/python-agents.md is the users' view.
"""
