import threading

import pytest
import torch

from benchmark.backbones.encoding import encode_all
from benchmark.compute.lanes import map_in_lanes
from methods.s_prompts import FirstLayerPrompts
from tests.engine.test_training import gradient
from tests.support import parts


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_each_lane_has_half_the_threads_and_the_callers_gradient_mode(threads):
    threads(4)
    both_running = threading.Barrier(2, timeout=30)

    def observe(item):
        both_running.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled()

    with torch.no_grad():
        assert list(map_in_lanes(observe, range(4))) == [(item, 2, False) for item in range(4)]
    assert torch.get_num_threads() == 4


@pytest.mark.parametrize("method", ["lpi_p", "lora", "l2p"])
@pytest.mark.parametrize("micro_batch", ["null", 16])
def test_two_lanes_give_one_threads_gradient(small, threads, method, micro_batch):
    flags = small("clip", method, **{"dataset.train_cap": 20, "train.micro_batch": micro_batch})
    threads(1)
    losses, expected = gradient(flags, count=20)
    threads(2)
    first, second = (gradient(flags, count=20) for _ in range(2))
    assert first[0] == pytest.approx(losses)
    assert parts.relative_error(first[1], expected) < 1e-5
    assert first[1].equal(second[1])


def test_an_expert_stays_in_one_thread_unless_it_says_otherwise(small, threads):
    class Watching(FirstLayerPrompts):
        def prompts(self):
            callers.add(threading.current_thread())
            return super().prompts()

    callers = set()
    threads(2)
    built = parts.build(small("siglip", "s_prompts"))
    expert = Watching(built.method.setup)
    pictures = [example.picture for example in built.examples()] * 4
    alone = encode_all(built.backbone, "image", pictures, expert)
    assert callers == {threading.current_thread()}
    Watching.thread_safe = True
    in_lanes = encode_all(built.backbone, "image", pictures, expert)
    assert len(callers) > 1
    assert parts.relative_error(in_lanes, alone) < 1e-5
