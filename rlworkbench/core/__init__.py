"""What every part shares: records, errors, intervals, files and users' own functions."""
