"""Input with a few things wrong, the same on every run."""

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


def garbled(data, count):
    """The bytes, with a few of them dropped, replaced or added."""
    chance = random.Random(0)
    noise = [
        b"",
        b"\0",
        b"\xff",
        b"\xed\xa0\x80",
        b"\\ud800",
        b"NaN",
        b"1e999",
        *(bytes([b]) for b in b'"\\[]{}:,-&*!a0 \t\n'),
    ]
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(chance.choice((1, 1, 2, 4))):
            at = chance.randrange(len(changed) + 1)
            changed[at : at + chance.choice((0, 1, 1, 5))] = chance.choice(noise)
        yield bytes(changed)


def jumbles(pieces, count):
    """Texts of up to eight of these pieces."""
    chance = random.Random(0)
    return ("".join(chance.choices(pieces, k=chance.randint(1, 8))) for _ in range(count))
