"""What a command must know about whoever is running it."""

from contextvars import ContextVar
from typing import Any

# Whether this process is the `fairverify` program, and not a user's that imports the library.
is_ours = False
# Set while `review` runs its parts: what they have loaded so far, by the options that it took.
review_loads: ContextVar[dict[str, Any] | None] = ContextVar("review_loads", default=None)
