"""Files to plans: YAML with positions, checks, expressions and conditions. No async."""
