"""Reading a PyMC model into a compiled flat target."""
