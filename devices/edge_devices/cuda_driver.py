"""Prints the name of CUDA's first device. A script, since a process that has started CUDA cannot fork."""

import ctypes
import sys


def first_device_name() -> str:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return ""
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    has_failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    )
    return "" if has_failed else name.value.decode(errors="replace")


if __name__ == "__main__":
    print(first_device_name())
