"""Recipes, the one loop, transfer, checkpoints and distribution."""
