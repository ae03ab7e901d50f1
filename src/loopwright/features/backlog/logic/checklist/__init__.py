"""Reads a Markdown checklist as people write one."""
