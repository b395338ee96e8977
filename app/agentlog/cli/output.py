"""Text and JSON that are safe to print. Unlike `display`, this does not import rich."""

import re

import click
import orjson

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Recorded text, with no character left that could steer a terminal."""
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def print_json_line(value: object) -> None:
    """One line of JSON Lines."""
    click.echo(printable(orjson.dumps(value).decode()))


def print_json(value: object) -> None:
    click.echo(printable(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()))
