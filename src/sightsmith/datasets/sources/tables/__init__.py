"""Reading tables of paths and labels."""
