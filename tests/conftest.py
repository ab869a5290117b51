import gc

# Compilers make millions of short-lived objects, which the collector would keep walking through.
gc.set_threshold(100_000, 10, 10)
