"""What TensorFlow's GPU path does, as far as it shows with CPU tensors that pass for a GPU's."""

import os

import horovod.tensorflow as hvd
import numpy as np
import pytest
import tensorflow as tf

from modes import every_mode
from roundel import _native
from roundel.common import dlpack
from roundel.tensorflow import gradients, tensors


@every_mode
def test_a_list_is_handed_over_with_one_synchronisation(run, monkeypatch):
    handed_over = []
    to_dlpack = tf.experimental.dlpack.to_dlpack
    monkeypatch.setattr(
        tf.experimental.dlpack, "to_dlpack", lambda each: handed_over.append(1) or to_dlpack(each)
    )
    monkeypatch.setattr(gradients, "is_on_gpu", lambda tensor: True)
    values = [
        np.arange(np.prod(shape), dtype="f").reshape(shape) for shape in ([3], [4, 16], [], [0, 2], [32])
    ]

    def work():
        own = [tf.constant(each) + hvd.rank() for each in values]
        return own, hvd.grouped_allreduce(own, op=hvd.Max)

    own, reduced = run(work)
    assert len(handed_over) == 1
    for value, mine, result in zip(values, own, reduced, strict=True):
        np.testing.assert_array_equal(mine, value + hvd.rank(), strict=True)
        np.testing.assert_array_equal(result, value + (hvd.size() - 1), strict=True)


def test_a_list_keeps_its_types_and_ranks_must_agree_on_each_shape(monkeypatch):
    monkeypatch.setattr(gradients, "is_on_gpu", lambda tensor: True)
    own = [tf.ones([2], tf.float16), tf.ones([16]), tf.ones([3], tf.float16)]
    sums = hvd.grouped_allreduce(own, op=hvd.Sum)
    assert [(each.dtype, each.numpy().tolist()) for each in sums] == [
        (each.dtype, [hvd.size()] * len(each)) for each in own
    ]
    assert own[1].numpy().tolist() == [1] * 16
    with pytest.raises(tf.errors.FailedPreconditionError, match="shape"):
        hvd.grouped_allreduce([tf.ones([2, 3] if hvd.rank() else [3, 2]), tf.ones([1])])


def test_the_memory_tells_the_gpu_and_tensorflows_number_does_not(monkeypatch):
    locate = dlpack.locate
    monkeypatch.setattr(dlpack, "locate", lambda capsule: (locate(capsule)[0], True))
    monkeypatch.setattr(_native, "gpu_of", lambda address: 5 if address else pytest.fail("no address"))
    try:
        assert tensors.TENSORS.view(tf.zeros([0]))[3] == 5
    finally:
        tensors._gpu_number.cache_clear()


def test_the_nccl_of_nvidias_wheel_is_offered_unless_the_user_has_chosen(monkeypatch, tmp_path):
    library = tmp_path / "nvidia/nccl/lib/libnccl.so.2"
    library.parent.mkdir(parents=True)
    library.touch()
    monkeypatch.syspath_prepend(tmp_path)
    for chosen in ("/opt/libnccl.so.2", ""):
        monkeypatch.setenv("ROUNDEL_NCCL_LIBRARY", chosen)
        tensors._offer_nccl_of_wheel()
        assert os.environ["ROUNDEL_NCCL_LIBRARY"] == (chosen or str(library))


@every_mode
@pytest.mark.parametrize("error", [MemoryError("full"), tf.errors.ResourceExhaustedError(None, None, "full")])
def test_a_full_gpu_is_tensorflows_error(run, error, monkeypatch):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(tensors.TENSORS, "empty", fail)
    with pytest.raises(tf.errors.ResourceExhaustedError, match="full"):
        run(lambda: hvd.allreduce(tf.ones([2])))
