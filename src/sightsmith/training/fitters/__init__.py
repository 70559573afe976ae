"""The ways of fitting a model: a linear head, a bank of patches, and fine-tuning."""
