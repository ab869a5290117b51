"""The public functions, which join the other folders."""
