"""Plain values: element types, rules, options and plans. No I/O."""
