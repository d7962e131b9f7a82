import horovod.torch as hvd
import torch
from check_training import batch, compare, loss_of


def test_a_compiled_model_and_a_compiled_collective():
    compiled = torch.compile(loss_of)

    def step(model, optimizer, number, rank):
        optimizer.zero_grad()
        (loss_of if rank is None else compiled)(model, batch(number, rank)).backward()
        optimizer.step()

    compare(step=step)
    total = torch.compile(lambda tensor: hvd.allreduce(tensor * 2, op=hvd.Sum) + 1, backend="aot_eager")
    assert [total(torch.tensor(float(n))).item() for n in range(3)] == [
        2 * n * hvd.size() + 1 for n in range(3)
    ]
