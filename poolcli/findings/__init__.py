"""From failures to findings: grouping, shrinking, conditions and the report."""
