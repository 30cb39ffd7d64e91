"""The allocator, set for a process through which megabyte buffers pass."""

import ctypes
import platform

from omnipipe.protocol.units import MiB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """glibc would give each buffer back to the kernel, and fault the next in page by page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * MiB)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * MiB)
