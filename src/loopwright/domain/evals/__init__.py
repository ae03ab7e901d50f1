"""Measuring whether memory helps: suites, answers, gains and the gate."""
