"""The event types, each as `EventType[envelope, payload]`, and here the shapes that many of them share.

An envelope outlives erasure, so it never holds what a user or a model wrote. A payload may.
"""

from typing import Any, TypedDict

Json = dict[str, Any]


class Nothing(TypedDict):
    pass


class Actor(TypedDict):
    actor: str


class Detail(TypedDict):
    detail: str


class OfRun(TypedDict):
    run: str
