"""Secrets in the right form, made at run time so that this repository holds none."""

import json
import random
import string


def noise(length, seed=0, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(f"{length} {seed}").choices(alphabet, k=length))


def private_key(seed=0):
    """The first line of every OpenSSH key is the same."""
    body = "\n".join([noise(70), *(noise(64, f"{seed} {line}") for line in range(6))])
    return "".join(
        f"-----{word} OPENSSH PRIVATE KEY-----\n{text}"
        for word, text in [("BEGIN", body + "\n"), ("END", "")]
    )


TOKEN = "ghp_" + noise(36)
OTHER_TOKEN = "glpat-" + noise(20)
SERVICE_ACCOUNT = json.dumps({"type": "service_account", "private_key": private_key()}, indent=2)
