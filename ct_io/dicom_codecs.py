"""A pydicom decoder plugin, on imagecodecs, for the transfer syntaxes that GDCM cannot decode.

`DECODER_DEPENDENCIES`, `is_available` and `decode_frame` are pydicom's plugin interface.
"""

from functools import cache

import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

_CODECS = {
    "1.2.840.10008.1.2.1.98": "none",  # Encapsulated uncompressed.
    "1.2.840.10008.1.2.4.51": "jpeg8",  # JPEG Extended; the codec reads 8 and 12 bits.
    "1.2.840.10008.1.2.4.53": "jpeg8",  # JPEG Spectral Selection (retired).
    "1.2.840.10008.1.2.4.55": "jpeg8",  # JPEG Full Progression (retired).
    "1.2.840.10008.1.2.4.92": "jpeg2k",  # JPEG 2000 Part 2, with one component per frame.
    "1.2.840.10008.1.2.4.93": "jpeg2k",
    "1.2.840.10008.1.2.4.110": "jpegxl",
    "1.2.840.10008.1.2.4.111": "jpegxl",
    "1.2.840.10008.1.2.4.112": "jpegxl",
    "1.2.840.10008.1.2.4.201": "jpeg2k",  # High-Throughput JPEG 2000.
    "1.2.840.10008.1.2.4.202": "jpeg2k",
    "1.2.840.10008.1.2.4.203": "jpeg2k",
    "1.2.840.10008.1.2.8.1": "deflate",  # Deflated Image Frame Compression.
}
DECODER_DEPENDENCIES = dict.fromkeys(_CODECS, ("imagecodecs",))


def is_available(transfer_syntax: str) -> bool:
    return transfer_syntax in _CODECS


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    """Returns one frame's samples, in containers of BitsAllocated bits."""
    import imagecodecs

    codec = _CODECS[runner.transfer_syntax]
    if codec == "none":
        return source[: int(runner.frame_length())]
    if codec == "deflate":
        return bytes(imagecodecs.deflate_decode(source, raw=True, out=int(runner.frame_length())))
    samples: np.ndarray = getattr(imagecodecs, f"{codec}_decode")(source)
    return samples.astype(runner.pixel_dtype).tobytes()


@cache
def build_decoder(transfer_syntax: str) -> Decoder:
    """Also adds `transfer_syntax` to pydicom's dictionary, so call it in the decoding process."""
    uid.UID_dictionary.setdefault(transfer_syntax, (transfer_syntax, "Transfer Syntax", "", "", ""))
    decoder = Decoder(uid.UID(transfer_syntax))
    decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
    return decoder
