"""Running scripts in pydantic-monty."""
