"""A catalogue of cheats and honest changes, run against a verifier that passes everything."""
