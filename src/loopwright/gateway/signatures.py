"""GitHub's proof that a delivery is its own."""

import hmac


def sign(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()


def is_signed(secret: str | None, body: bytes, signature: str | None) -> bool:
    """Anyone can sign with an empty secret, so without one nothing is signed."""
    if not secret or not signature:
        return False
    return hmac.compare_digest(sign(secret, body).encode(), signature.encode())
