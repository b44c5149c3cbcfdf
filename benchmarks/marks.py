"""Runs the parts of a benchmark that are asked for, and says which meet their marks."""

import sys


def report(**parts):
    """Each part yields lines, each with whether its mark is met. Exits 1 if one is missed."""
    all_met = True
    for name in sys.argv[1:] or parts:
        for line, is_met in parts[name]:
            print(f"{line}: {'met' if is_met else 'MISSED'}", flush=True)
            all_met &= bool(is_met)
    sys.exit(0 if all_met else 1)
