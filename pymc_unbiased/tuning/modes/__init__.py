"""From dispersed starts to the posterior's modes."""
