"""Compares the tests of real projects in the shell and in the sandbox."""
