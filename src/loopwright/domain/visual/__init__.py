"""Criteria that are judged by eye."""
