"""Reports on run directories: statistics, output formats, plots, and one module per report."""
