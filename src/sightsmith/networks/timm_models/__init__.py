"""timm's models behind our trunk-and-head interface."""
