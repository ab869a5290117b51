"""Random truncation of a telescoping sum (Rhee and Glynn 2015), whatever its increments."""
