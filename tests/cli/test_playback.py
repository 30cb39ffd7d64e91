"""What the speaker plays in `omnipipe talk`, and what it reports as heard."""

from omnipipe.cli.talk.call import BYTES_A_SECOND
from omnipipe.cli.talk.playback import Playback


def test_answers_play_in_order_and_silence_follows():
    playback = Playback()
    for item, sound in (("a", b"1234"), ("a", b"56"), ("b", b"78")):
        playback.add(item, sound)
    assert [playback.take(size) for size in (2, 8, 2)] == [b"12", b"345678\0\0", b"\0\0"]


def test_stopping_tells_how_much_was_heard_and_drops_sound_that_comes_late():
    playback = Playback()
    playback.add("a", b"1" * BYTES_A_SECOND)
    playback.add("b", b"2" * BYTES_A_SECOND)
    playback.take(BYTES_A_SECOND // 4)
    assert playback.stop() == {"a": 250, "b": 0}
    playback.add("b", b"22")
    assert not playback.is_playing


def test_an_answer_is_cut_short_only_if_more_of_it_was_to_come():
    for has_ended, cut in ((True, {}), (False, {"a": 1000})):
        playback = Playback()
        playback.add("a", b"1" * BYTES_A_SECOND)
        playback.take(2 * BYTES_A_SECOND)
        if has_ended:
            playback.end_answer()
        assert playback.stop() == cut
