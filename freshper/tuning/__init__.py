"""Searches as files: what each is to do, the rule that selects its winner, and what is published."""
