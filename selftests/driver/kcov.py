# SPDX-License-Identifier: GPL-2.0
"""Which blocks of the module ran, in our thread and in the device's."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import struct
import threading

PATH = "/sys/kernel/debug/kcov"
INIT_TRACE, ENABLE, DISABLE, REMOTE_ENABLE = (0x80086301, 0x6364, 0x6365,
                                              0x40186366)
WORDS, WORDS_A_ROUND = 1 << 21, 1 << 17
SIZE = ctypes.c_size_t(WORDS * 8)


class Address(ctypes.c_void_p):
    """ctypes keeps this whole. It would pass an int on as 32 bits."""


libc = ctypes.CDLL(None)
libc.mmap.restype = Address


def is_available():
    return os.path.exists(PATH)


class Kcov(contextlib.ExitStack):
    """A task has one buffer, so ours is for the device's threads.

    The work itself is done in a new thread, which has the other. That thread
    inherits our handle, and the device takes it from whoever opens it.
    """

    def __init__(self):
        super().__init__()
        self.remote, self.local = self.new_buffer(), self.new_buffer()
        fcntl.ioctl(self.remote[0], REMOTE_ENABLE,
                    struct.pack("IIIQ", 0, WORDS_A_ROUND, 0, os.getpid()))
        self.callback(fcntl.ioctl, self.remote[0], DISABLE)

    def new_buffer(self):
        fd = os.open(PATH, os.O_RDWR)
        self.callback(os.close, fd)
        fcntl.ioctl(fd, INIT_TRACE, WORDS)
        # Python's mmap refuses a file that claims to be shorter.
        address = libc.mmap(None, SIZE, mmap.PROT_READ | mmap.PROT_WRITE,
                            mmap.MAP_SHARED, fd, 0)
        self.callback(libc.munmap, address, SIZE)
        # The fuzzer forks often, and the child has no use for this.
        assert not libc.madvise(address, SIZE, mmap.MADV_DONTFORK)
        return fd, memoryview((ctypes.c_char * SIZE.value).from_address(
            address.value)).cast("B").cast("Q")

    def run(self, function):
        """Its result, and each block that ran, with the kind of thread."""
        outcome = []

        def traced():
            fcntl.ioctl(self.local[0], ENABLE)
            try:
                outcome.append(function())
            except BaseException as error:
                outcome.append(error)
            finally:
                fcntl.ioctl(self.local[0], DISABLE)

        self.remote[1][0] = self.local[1][0] = 0
        thread = threading.Thread(target=traced, daemon=True)
        thread.start()
        thread.join()
        if isinstance(outcome[0], BaseException):
            raise outcome[0]
        return outcome[0], {
            (kind, block) for kind, (_, words) in
            (("VMM", self.local), ("device", self.remote))
            for block in set(words[1:1 + words[0]])}
