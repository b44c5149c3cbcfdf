"""What the writer and the checker agree on. docs/certificates.md describes the format."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from fairverify._ir.variables import Numeric, Variable

FORMAT = "fairverify-certificate"
VERSIONS = (1, 2)
FAVOURABLE, UNFAVOURABLE, OPEN = "F", "U", "?"


def digest(certificate: Mapping[str, Any]) -> str:
    """Of everything else in the certificate, so that notes cannot be changed by accident either."""
    content = {key: value for key, value in certificate.items() if key != "digest"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def variable_entry(variable: Variable) -> dict[str, Any]:
    """What the numbers of a variable's cells stand for."""
    if isinstance(variable, Numeric):
        return {"name": variable.name, "cuts": [repr(float(cut)) for cut in variable.cuts]}
    return {"name": variable.name, "categories": [str(each) for each in variable.categories]}
