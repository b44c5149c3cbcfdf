"""The audit page: one printable HTML file with no scripts and no outside requests."""

from fairverify._html.page import audit_page

__all__ = ["audit_page"]
