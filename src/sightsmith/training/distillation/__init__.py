"""Training a student network on the outputs of a teacher."""
