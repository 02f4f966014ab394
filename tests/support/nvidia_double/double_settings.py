"""What the doubles pretend to be, and a log of what they were asked to do."""

import json
import os

VERSION = os.environ.get("DOUBLE_TENSORRT", "10.3.0")
MAJOR = int(VERSION.split(".")[0])
MULTIPROCESSORS = int(os.environ.get("DOUBLE_MULTIPROCESSORS", "8"))
FAULT = os.environ.get("DOUBLE_FAULT")


def note(event, **details):
    if path := os.environ.get("DOUBLE_LOG"):
        with open(path, "a") as file:  # noqa: PTH123
            file.write(json.dumps({"event": event, **details}) + "\n")
