"""A payload codec that hides nothing from a determined reader, and all from a search for words."""

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec


def _flipped(data):
    return bytes(byte ^ 0x55 for byte in data)


class Scrambler(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(metadata={"encoding": b"scrambled"}, data=_flipped(p.SerializeToString()))
            for p in payloads
        ]

    async def decode(self, payloads):
        return [
            Payload.FromString(_flipped(p.data)) if p.metadata["encoding"] == b"scrambled" else p
            for p in payloads
        ]
