import subprocess
import sys
from collections import Counter

from omnipipe.preprocessor.routing.affinity import Address, preferred
from omnipipe.protocol.prompt import Medium, Prompt, Span

THINKERS = [Address(f"thinker-{index}", 8100) for index in range(5)]


def about(*numbers):
    media = (Medium(n.to_bytes(32), "image", (1, 1, 1, 3), (Span(0, 1, 0),)) for n in numbers)
    return Prompt([1] * len(numbers), tuple(media))


def homes(thinkers):
    return [preferred(about(number), thinkers, {})[0] for number in range(1000)]


def test_every_preprocessor_chooses_alike_and_media_spread_evenly():
    assert homes(THINKERS) == homes(THINKERS[::-1])
    assert all(150 < count < 250 for count in Counter(homes(THINKERS)).values())


def test_another_process_chooses_alike():
    code = f"from {__name__} import *; print(homes(THINKERS))"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert said.stdout.strip() == str(homes(THINKERS))


def test_losing_a_thinker_moves_only_its_share():
    moved = {
        was for was, now in zip(homes(THINKERS), homes(THINKERS[1:]), strict=True) if was != now
    }
    assert moved == {THINKERS[0]}


def test_a_conversation_stays_put_as_it_gains_media():
    assert preferred(about(7), THINKERS, {}) == preferred(about(7, 8, 9), THINKERS, {})


def test_one_popular_medium_spills_over_instead_of_swamping_its_thinker():
    in_flight = Counter()
    for _ in range(100):
        in_flight[preferred(about(7), THINKERS, in_flight)[0]] += 1
    assert max(in_flight.values()) == 27  # 1.25 times the average of 20, and 2 for the cache
