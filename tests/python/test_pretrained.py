"""A model as `from_pretrained` leaves it: in a mapping of its file, at an odd address."""

import sys

import pytest

SOURCE = """if True:
    import torch, horovod.torch as hvd
    from transformers import AutoModelForCausalLM

    def load():
        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        model.get_input_embeddings().requires_grad_(False)
        return model, torch.optim.SGD(model.parameters(), 1e-3)

    def step(model, optimizer, tokens):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    hvd.init()
    model, optimizer = load()
    assert any(each.data_ptr() % 4 for each in model.parameters())
    model.transformer.ln_f.bias.data += hvd.rank()
    hvd.broadcast_parameters(model.state_dict(), 0)
    optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    tokens = torch.randint(1000, (2, 2, 8), generator=torch.Generator().manual_seed(0))
    state = hvd.elastic.TorchState(model, optimizer)

    @hvd.elastic.run
    def train(state):
        for batch in tokens:
            step(model, optimizer, batch[hvd.rank(), None])
        state.commit()
        model.transformer.ln_f.bias.data += 1
        state.restore()

    train(state)
    if hvd.rank() == 1:
        alone, reference = load()
        pairs = list(zip(model.parameters(), alone.parameters()))
        distance = lambda: max((a - b).abs().max().item() for a, b in pairs)
        print(distance())
        for batch in tokens:
            step(alone, reference, batch)
        print(distance())
"""


@pytest.mark.timeout(400)
@pytest.mark.usefixtures("distilgpt2")
def test_distilgpt2_is_broadcast_trained_and_rolled_back(roundel):
    result = roundel.run("-np", 2, sys.executable, "-c", SOURCE, env={"HF_HUB_OFFLINE": "1"}, timeout=300)
    moved, error = map(float, result.lines(1))
    assert error < moved / 100
