import time

import pytest

from tests.support.raw_server import ENDING, LAST_CHUNK, STREAM_HEAD, chunk, delta

WORDS = ["one", "two", "three", "four", "five"]
ONE, TWO, THREE, FOUR, FIVE = map(delta, WORDS)
BODY = b"".join(
    [
        chunk(ONE),
        chunk(TWO[:9]),
        chunk(TWO[9:]),
        b"00%x;name=value\r\n%b\r\n" % (len(THREE), THREE),
        b"%X\r\n%b\r\n" % (len(FOUR), FOUR),
        chunk(FIVE),
        chunk(ENDING),
        LAST_CHUNK,
    ]
)
FIRST_END = len(chunk(ONE))


@pytest.mark.parametrize("cut", [1, 3, 20, *range(FIRST_END - 3, FIRST_END + 5), len(BODY)])
def test_chunks_of_any_form_read_the_same_wherever_a_packet_ends(call, serve, cut):
    def script(peer):
        peer.read_request()
        peer.send(STREAM_HEAD + BODY[:cut])
        time.sleep(0.01)
        peer.send(BODY[cut:])
        peer.wait_for_hangup()

    assert call(serve(script).url).stream().text == "".join(WORDS)
