"""A config becomes a plan; the plan lists phases; the phases change a state, which a checkpoint holds."""
