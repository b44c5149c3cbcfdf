"""`segments`: where in the table a group is hurt, or the decisions are most often wrong."""
