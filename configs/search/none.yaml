# Only the ranges on the command line.
{}
