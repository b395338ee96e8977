"""A disk whose power can be cut: an ext4 file system in a file, on a loop device. It needs Linux, and root."""

import fcntl
import os
import struct
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import click

BYTES = 16 * 2**30  # the file is sparse
UNMOUNT_TRIES = 100
SHUT_DOWN, WITHOUT_FLUSHING = 0x8004587D, 2  # the kernel's EXT4_IOC_SHUTDOWN and EXT4_GOING_FLAGS_NOLOGFLUSH


class Disk:
    """Use as a context manager. It is mounted at `folder`, and its image stays beside that."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._image = folder, folder.with_suffix(".img")

    def __enter__(self) -> Self:
        self.folder.mkdir()
        with self._image.open("wb") as image:
            image.truncate(BYTES)
        _run("mkfs.ext4", "-q", "-E", "lazy_itable_init,lazy_journal_init", self._image)
        self._mount()
        return self

    def __exit__(self, *_: object) -> None:
        if self.folder.is_mount():
            self._unmount()

    def flush(self) -> None:
        _run("sync", "--file-system", self.folder)

    def cut_power(self) -> None:
        """Drop all that has not been flushed, of the data and of the journal. No file may be open."""
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.ioctl(folder, SHUT_DOWN, struct.pack("I", WITHOUT_FLUSHING))
        finally:
            os.close(folder)
        self._unmount()
        self._mount()

    def _mount(self) -> None:
        _run("mount", "-o", "loop,noinit_itable", self._image, self.folder)  # unmounting frees the loop device

    def _unmount(self) -> None:
        """A child that a killed server had just forked holds its files for a moment."""
        for _ in range(UNMOUNT_TRIES):
            with suppress(click.ClickException):
                return _run("umount", self.folder)
            time.sleep(0.1)
        return _run("umount", self.folder)


def _run(*command: str | Path) -> None:
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "stderr", error)
        raise click.ClickException(f"power cuts need Linux, root and a loop device: {reason}") from None
