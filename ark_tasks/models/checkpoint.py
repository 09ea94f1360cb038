"""A stream's position, and its encoding as a token. The manual's events page gives the format."""

import base64
import binascii
import re
import zlib
from dataclasses import dataclass, field

from ..errors import InvalidCheckpointError

VERSION = 1
MAX_TOKEN = 16 * 1024 * 1024
TIME_SIZE = 6
DIGEST_SIZE = 8
RECORD_SIZE = TIME_SIZE + DIGEST_SIZE
_PREFIX = re.compile(r"ark([1-9][0-9]{0,5})\.")


@dataclass(frozen=True)
class Checkpoint:
    """Which events of one session have been handed over. It holds no event content.

    Get one from `EventStream.checkpoint`, store its `token`, and resume with
    `stream_events(start=Checkpoint.parse(token))`.
    """

    session_id: str
    _position: bytes = field(repr=False)

    @property
    def token(self) -> str:
        """The checkpoint as text that is safe in a URL, a header or a file name.

        Raises:
            InvalidCheckpointError: It would pass 16 MiB, which `parse` refuses. That takes about
                900,000 events within two minutes.
        """
        name = self.session_id.encode()
        body = len(name).to_bytes(2) + name + self._position
        encoded = base64.urlsafe_b64encode(body + zlib.crc32(body).to_bytes(4))
        token = f"ark{VERSION}.{encoded.rstrip(b'=').decode()}"
        if len(token) > MAX_TOKEN:
            raise InvalidCheckpointError(
                "This checkpoint covers too many recent events to fit in a 16 MiB token. Keep the "
                "previous token and ask again later, or lower history_lag."
            )
        return token

    @classmethod
    def parse(cls, token: str) -> "Checkpoint":
        """Read a token. A byte order mark, and spaces and line ends around it, are ignored.

        Raises:
            InvalidCheckpointError: It is damaged, over 16 MiB, or in a newer format.
        """
        if not isinstance(token, str):
            raise TypeError(f"A checkpoint token is a str, not {type(token).__name__}.")
        token = token.strip().removeprefix("\ufeff").lstrip()
        if len(token) > MAX_TOKEN:
            raise InvalidCheckpointError("The checkpoint token is over the limit of 16 MiB.")
        prefix = _PREFIX.match(token)
        if prefix is None:
            why = "it does not start with 'ark1.'" if token else "it is empty"
            raise InvalidCheckpointError(f"This is not a checkpoint token: {why}.")
        if int(prefix[1]) > VERSION:
            raise InvalidCheckpointError(
                f"The checkpoint token has format {prefix[1]}, and this release reads up to "
                f"{VERSION}. Upgrade ark_tasks."
            )
        try:
            body = base64.urlsafe_b64decode(token[prefix.end() :] + "==")[:-4]
            end = 2 + int.from_bytes(body[:2])
            checkpoint = cls(body[2:end].decode(), body[end:])
        except (binascii.Error, ValueError):
            pass
        else:
            # Encoding it again checks the checksum, and every character that decoding skips.
            if len(checkpoint._position) % RECORD_SIZE == TIME_SIZE and checkpoint.token == token:
                return checkpoint
        raise InvalidCheckpointError(
            "The checkpoint token is damaged: it was cut short or changed. Use an earlier token, "
            "or start from 'now' or 'beginning'."
        )
