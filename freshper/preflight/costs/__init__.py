"""What a study will cost: bounds from its plan, and a projection from its rehearsal."""
