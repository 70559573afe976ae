"""Inception, CoAtNet, MaxViT and timm guests behind one trunk-and-head interface."""
