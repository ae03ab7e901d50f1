from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.common.fingerprints import Fingerprint
from loopwright.domain.common.secrets import mask

WORDS = st.text("ab é\r\udc80", min_size=4, max_size=7)


@given(st.lists(WORDS, min_size=1, max_size=6), st.data())
def test_a_fingerprint_masks_just_what_its_value_would(values, data):
    text = "".join(data.draw(st.lists(st.sampled_from(values) | WORDS, min_size=1)))
    plain = data.draw(st.integers(0, len(values) - 1))
    mixed = [*values[:plain], *(Fingerprint.of(value, "salt") for value in values[plain:])]
    assert mask(text, mixed) == mask(text, values)


def test_a_fingerprint_is_read_back_and_a_damaged_one_is_skipped():
    one = Fingerprint.of("tiger", "salt")
    assert mask("a tiger", Fingerprint.all_in(f"{one[:-3]}\n\n{one}\nx y z")) == "a [masked]"
    assert one.split()[-1] != Fingerprint.of("tiger", "pepper").split()[-1]
