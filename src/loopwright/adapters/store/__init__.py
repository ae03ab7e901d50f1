"""Everything that must outlive a process, in SQL."""
