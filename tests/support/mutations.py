"""Valid JSON documents with a few things wrong, the same ones on every run."""

import copy
import random

ODD = [
    *(None, True, False, 0, -1, 1.5, 2**31, 2**63, 1e308),
    *("", " ", "\0", "x" * 300, "汉😀", "../x", "$text", "http://", "http://[", "http://a:x", "7"),
    *([], [None], [[]], ["x"], [{}], {}, {"": None}, {"$text": [1]}, {"kind": []}),
]


def _places(value):
    for key in range(len(value)) if isinstance(value, list) else list(value) if isinstance(value, dict) else ():
        yield value, key
        yield from _places(value[key])


def mutants(document, count):
    chance = random.Random(0)
    for _ in range(count):
        holder = [copy.deepcopy(document)]
        for _ in range(chance.choice((1, 1, 1, 2, 3))):
            parent, key = chance.choice(list(_places(holder)))
            if parent is not holder and chance.random() < 0.15:
                del parent[key]
            else:
                parent[key] = copy.deepcopy(chance.choice(ODD))
        yield holder[0]
