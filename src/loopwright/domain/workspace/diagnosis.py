"""What a failed check may have lacked."""

import json
import posixpath
import re
from collections.abc import Collection, Mapping


def missing_file_hint(output: str, absent: Mapping[str, Collection[str]]) -> str | None:
    """`absent` has the checkout's ignored files that commands lack, each with the variables that it sets."""
    for path, variables in absent.items():
        words = "|".join(map(re.escape, (posixpath.basename(path), *variables)))
        if re.search(rf"(?<![\w.-])(?:{words})(?![\w-]|\.\w)", output):
            return (
                f"It may need {path}, which git ignores, so commands do not get it. To lend it, put "
                f"mounts = [{json.dumps(path, ensure_ascii=False)}] in your config.toml; "
                "`pass_env` passes single variables."
            )
    return None
