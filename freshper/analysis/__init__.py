"""What a study's results say: differences between arms, ranks, and verdicts on published claims."""
