"""DataTrees, tables and plots."""
