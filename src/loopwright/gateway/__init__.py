"""HTTP triggers for routines."""
