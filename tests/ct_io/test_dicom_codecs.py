"""The transfer syntaxes that GDCM does not encode, and the lossy ones."""

import zlib
from functools import partial

import imagecodecs as codecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from ctsde.ct_io.dicom_pixels import decode
from ctsde.tests.ct_io.scan_files import PYDICOM_FILES, dicom_slices, phantom, read, write

HU = phantom(1)
UNSIGNED = {"dtype": "<u2", "BitsStored": 12, "HighBit": 11}
SIGNED = {"RescaleIntercept": 0}


def write_encoded(directory, uid_suffix, encode, tags):
    (ds,) = dicom_slices(HU, **tags)
    ds.PixelData = encapsulate([bytes(encode(ds.pixel_array))])
    ds["PixelData"].VR = "OB"
    ds.file_meta.TransferSyntaxUID = uid.HTJ2KLosslessRPCL
    path = write([ds], directory) / "IM0"
    # pydicom cannot write a transfer syntax that it does not know.
    syntax = f"1.2.840.10008.1.2.{uid_suffix}".encode().ljust(24, b"\0")
    path.write_bytes(path.read_bytes().replace(uid.HTJ2KLosslessRPCL.encode() + b"\0", syntax))
    return path


@pytest.mark.parametrize(
    ("uid_suffix", "encode", "tags", "max_error_hu"),
    [
        ("4.51", partial(codecs.jpeg8_encode, level=95, bitspersample=12), UNSIGNED, 25),
        ("4.81", partial(codecs.jpegls_encode, level=2), UNSIGNED, 2),
        ("4.92", partial(codecs.jpeg2k_encode, codecformat="j2k"), SIGNED, 0),
        ("4.110", partial(codecs.jpegxl_encode, lossless=True), UNSIGNED, 0),
        ("4.201", partial(codecs.htj2k_encode, reversible=True), UNSIGNED, 0),
        ("4.202", partial(codecs.htj2k_encode, reversible=True), SIGNED, 0),
        ("4.203", partial(codecs.htj2k_encode, level=0.00005, reversible=False), SIGNED, 10),
        ("1.98", np.ndarray.tobytes, SIGNED, 0),
        ("8.1", partial(zlib.compress, wbits=-15), SIGNED, 0),
    ],
)
def test_transfer_syntaxes(tmp_path, monkeypatch, uid_suffix, encode, tags, max_error_hu):
    if uid_suffix != "4.110":  # One case starts the decoding process, which is slow.
        monkeypatch.setattr("ctsde.ct_io.dicom.decode_in_child", lambda frames, _: decode(frames))
    volume = read(write_encoded(tmp_path, uid_suffix, encode, tags))
    np.testing.assert_allclose(volume.hu, HU, atol=max_error_hu)


def test_12_bit_jpeg_from_another_encoder_matches_jpeg_2000_of_the_same_image():
    (jpeg,) = decode([(str(PYDICOM_FILES / "JPGExtended.dcm"), 0)])
    reference = pydicom.dcmread(PYDICOM_FILES / "JPEG2000.dcm").pixel_array
    assert np.corrcoef(jpeg.ravel(), reference.ravel())[0, 1] > 0.95
