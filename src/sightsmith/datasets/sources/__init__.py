"""Where pictures come from. Every source gives `base.Pictures`, and no code above `data` asks which it has."""
