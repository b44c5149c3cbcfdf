"""What the writer and the checker agree on. docs/reference/certificates.md has the format."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from fairverify._ir.variables import Variable

FORMAT = "fairverify-certificate"
VERSIONS = (1, 2, 3)
FAVOURABLE, UNFAVOURABLE, OPEN = "F", "U", "?"


def digest(certificate: Mapping[str, Any]) -> str:
    """Hashes everything else in the certificate, so that no note changes by accident either."""
    content = {key: value for key, value in certificate.items() if key != "digest"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def variable_entry(variable: Variable) -> dict[str, Any]:
    """Names no cut or category, since one can be a single person's value."""
    return {"name": variable.name, "cells": variable.size}
