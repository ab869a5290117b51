"""From a PyTensor graph to checked machine code, behind the type `Routine`."""
