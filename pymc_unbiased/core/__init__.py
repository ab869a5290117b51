"""Types, errors and argument checks that every other folder may import."""
