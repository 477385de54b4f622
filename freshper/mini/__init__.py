"""The miniature policies, and the generated problems that stand in for data at their scale."""
