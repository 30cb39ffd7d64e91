import numpy as np
import pytest

from omnipipe.protocol.errors import RequestError
from testbed import decoded, samples

SIZES = [(320, 240), (160, 120), (24, 16)]
FORMS = {
    "baseline": ("RGB", {}),
    "full colour": ("RGB", {"subsampling": 0, "optimize": True}),
    "grey": ("L", {}),
    "CMYK": ("CMYK", {}),
    "progressive": ("RGB", {"progressive": True}),
    "progressive CMYK": ("CMYK", {"progressive": True}),
    "restarts": ("RGB", {"restart_marker_rows": 1}),
    "an end marker in a note": ("RGB", {"comment": b"\xff\xd8 a thumbnail \xff\xd9"}),
}


@pytest.fixture(params=FORMS, scope="module")
def jpeg(request):
    mode, options = FORMS[request.param]
    return samples.encoded(samples.picture("cat", SIZES[0]).convert(mode), "JPEG", **options)


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_a_jpeg_without_its_end_marker_is_the_same_picture(jpeg, size):
    whole = decoded.image(jpeg, size)
    for source in (jpeg[:-2], jpeg[:-1], jpeg[:-2] + bytes(5000), jpeg + b"a trailer"):
        np.testing.assert_array_equal(decoded.image(source, size), whole)


@pytest.mark.parametrize("size", SIZES[::2], ids=str)
def test_a_jpeg_that_lacks_pixels_is_refused(jpeg, size):
    # Before the last scan or the last restart, nothing is left half done.
    between = max(jpeg.rfind(bytes((0xFF, marker))) for marker in (0xDA, *range(0xD0, 0xD8)))
    half = len(jpeg) // 2
    for source in (jpeg[:-12], jpeg[:half], jpeg[:between], jpeg[:half] + bytes(half)):
        with pytest.raises(RequestError, match="cut short"):
            decoded.image(source, size)
