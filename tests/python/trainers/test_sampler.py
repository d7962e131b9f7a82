"""rd.Sampler in jobs, and what it says to mistakes."""

import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(400)
WORKER = Path(__file__).with_name("sampler_worker.py")
HOSTS = ("-H", "localhost:1,127.0.0.2:1,127.0.0.3:1")

MISTAKES = """if True:
    import pytest, torch, roundel.distributed as rd
    from torch.utils.data import DataLoader

    data = list(range(10))
    for workers in (0, 1):
        with pytest.raises(TypeError, match="use sampler.loader"):
            list(DataLoader(data, batch_sampler=rd.Sampler(data, 4), num_workers=workers))
    for make, text in (
        (lambda: rd.Sampler([], 4), "number of samples"),
        (lambda: rd.Sampler(data, 0.5), "global_batch"),
        (lambda: rd.Sampler(9, 4).loader(data), "has 10 samples"),
        (lambda: rd.Sampler(data, 4).loader(data, batch_size=2), "leave out batch_size"),
        (lambda: rd.Sampler(data, 4).load_state_dict(rd.Sampler(data, 4, 1).state_dict()), "seed=1"),
    ):
        with pytest.raises(ValueError, match=text):
            make()
    # Older releases have no such option, and refuse it themselves.
    with pytest.raises(ValueError if torch.__version__ >= "2.6" else TypeError, match="in_order"):
        rd.Sampler(data, 4).loader(data, num_workers=1, in_order=False)
    assert list(rd.Sampler(data, 4, shuffle=False)) == [data[:4], data[4:8], data[8:]]

    @rd.elastic
    def main():
        sampler, weight = rd.Sampler(data, 4), torch.ones((), requires_grad=True)
        early = iter(sampler)
        next(early)
        state = rd.State(sampler=sampler)
        with pytest.warns(UserWarning, match="between getting a batch and training"):
            for _ in sampler:
                state.commit()
                (weight * 2).backward()
        with pytest.raises(RuntimeError, match="another loop has moved it"):
            next(early)
        with pytest.raises(RuntimeError, match="committed without this sampler"):
            for _ in rd.Sampler(data, 4):
                state.commit()

    main()
"""


def weights(roundel, flags, *words):
    result = roundel.run(*flags, sys.executable, WORKER, *words, timeout=300)
    assert result.verdict.count("killed by SIGKILL") == len(words) - 2
    return [float(word) for word in result.stdout.partition(":")[2].split()]


def test_a_recovery_repeats_augmentation_and_dropout_whatever_has_been_fetched_ahead(roundel):
    calm = weights(roundel, ("-np", 2), 0, 0.1)
    assert weights(roundel, ("-np", 2, "--min-np", 2, "--max-np", 2, *HOSTS), 2, 0.1, "6:0", "13:1") == calm


def test_uneven_and_empty_shares_equal_one_process_while_the_job_shrinks(roundel):
    alone = weights(roundel, ("-np", 1), 0, 0)
    flags = "-np", 3, "--min-np", 1, "--on-failure", "ban-host", *HOSTS
    assert weights(roundel, flags, 1, 0, "10:0") == pytest.approx(alone, abs=1e-12)


def test_mistakes_are_loud(roundel):
    roundel.run("-np", 1, sys.executable, "-c", MISTAKES, timeout=100)
