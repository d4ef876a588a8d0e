"""How these programs tell a test what they found."""

import json
import os


def report(**values):
    """One write, so that the lines of several processes do not mix."""
    os.write(1, f"\nRESULT {json.dumps(values)}\n".encode())
