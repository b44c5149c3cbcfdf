"""Rule lists read straight from their JSON, as docs/explain.md defines them."""

import pandas as pd


def rule_list(rules, columns, otherwise=0):
    """A document from `(conditions, signature, weight)` triples over numeric columns."""
    return {
        "format": "fairverify-rules",
        "version": 1,
        "classes": [0, 1],
        "otherwise": otherwise,
        "columns": [{"name": name} for name in columns],
        "rules": [{"if": c, "signature": list(s), "weight": w} for c, s, w in rules],
    }


def meets(condition, row):
    value = row[condition["column"]]
    if pd.isna(value):
        return condition.get("or_missing", False)
    if "in" in condition:
        return value in condition["in"]
    if "not_in" in condition:
        return value not in condition["not_in"]
    return any(
        ("above" not in ends or value > float(ends["above"]))
        and ("at_most" not in ends or value <= float(ends["at_most"]))
        for ends in condition.get("any_of", [condition])
    )


def fired(document, row):
    return [rule for rule in document["rules"] if all(meets(each, row) for each in rule["if"])]


def votes(rules):
    return tuple(sum(rule["weight"] * rule["signature"][at] for rule in rules) for at in (0, 1))


def winner(document, rules):
    first, second = votes(rules)
    return document["otherwise"] if first == second else document["classes"][second > first]


def decisions(document, frame):
    return [winner(document, fired(document, row)) for row in frame.to_dict("records")]
