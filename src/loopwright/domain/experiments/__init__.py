"""Making a number better, without being fooled by noise or by the experiment."""
