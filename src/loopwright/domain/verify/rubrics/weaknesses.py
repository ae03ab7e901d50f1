"""Signs that a criterion will not tell good work from bad. They are word lists, so they only warn."""

import re

from loopwright.domain.verify.criteria import Criterion
from loopwright.domain.verify.rubrics.slips import may_hold_a_command

_VAGUE = re.compile(
    r"\b(good|nice(?:ly)?|clean(?! (?:checkout|install|build|clone|up))|elegant|better|best practices?|robust"
    r"|proper(?:ly)?|appropriate(?:ly)?|reasonabl[ey]|sensible|meaningful|intuitive|user-friendly|readable"
    r"|maintainable|high[- ]quality|well[- ](?:written|designed|structured|tested|documented)|works? well"
    r"|great|polished|adequate(?:ly)?|as expected|etc)\b|^(?:it|everything) works\W*$",
    re.I,
)
_QUANTITY = re.compile(
    r"\b(fast(?:er)?|quick(?:ly|er)?|efficient(?:ly)?|performant|scalable|scales|responsive|lightweight"
    r"|(?:high|low|enough|sufficient) (?:test )?(?:coverage|latency|memory|throughput))\b",
    re.I,
)
_OUT_OF_REACH = re.compile(
    r"\b((?:users?|customers?|stakeholders?) (?:will |are )?(?:love|like|happy|satisfied)"
    r"|signed off|by hand)\b",
    re.I,
)
_OPTIONAL = re.compile(
    r"\b((?:if|where|when) (?:possible|feasible|practical)|ideally|try to|nice to have|best effort)\b", re.I
)
_QUOTED = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")
_ALWAYS_PASSES = re.compile(r"(?:^|\|\||;)\s*(?:true|:|exit 0|(?:echo|printf)\b[^|;&]*)[\s;]*$|--exit-zero")
_LAST_IN_PIPE = re.compile(r"(?<!\|)\|\s*(tee|cat|head|tail|wc|sort|uniq)\b[^|;&]*$")


def weaknesses(criterion: Criterion) -> list[str]:
    if criterion.command and not criterion.measured:
        return _of_command(_QUOTED.sub("x", criterion.command))
    words = re.sub(r"`[^`]*`", "x", criterion.text)
    has_number = re.search(r"(?<![A-Za-z\d])\d", words)
    found = []
    if (match := _VAGUE.search(words)) and not has_number:
        found.append(f'is vague: "{match[0]}" is a matter of opinion. Say what a reader would see.')
    if (match := _QUANTITY.search(words)) and not has_number:
        found.append(f'is unmeasurable: "{match[0]}" sets no limit. Give a number and `(measured via: CMD)`.')
    if match := _OUT_OF_REACH.search(words):
        found.append(
            f'is unmeasurable: the repository cannot show "{match[0]}". Name evidence that it holds.'
        )
    if match := _OPTIONAL.search(words):
        found.append(f'cannot fail: "{match[0]}" makes it optional. Require it, or remove it.')
    if not criterion.command and (match := re.search(r"\b(?:Check|Measure|Run): ", words)):
        found.append(f"has no command after `{match[0].strip()}`. If one is meant, put it in backticks.")
    if not (criterion.command or criterion.scene) and may_hold_a_command(words):
        found.append("runs nothing. If a command is meant, write it as `(run: CMD)`.")
    return found


def _of_command(command: str) -> list[str]:
    if _ALWAYS_PASSES.search(command):
        return ["cannot fail: its command always exits with 0. Let the real check's exit status through."]
    if (match := _LAST_IN_PIPE.search(command)) and "pipefail" not in command:
        return [
            f"cannot fail: the exit status is that of `{match[1]}`. Drop the pipe, or use `measured via`."
        ]
    return []
