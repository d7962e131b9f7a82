"""Small elastic programs, each with a fault of the test's own."""

import sys
import textwrap

THREE = ("-H", "localhost:1,127.0.0.2:1,127.0.0.3:1")
STEPS = 30

TEMPLATE = """\
import os, signal, sys, time
import roundel.numpy as hvd

is_newcomer = os.environ.get("ROUNDEL_ROLE") == "newcomer"

def once(name):
    try:
        return bool(open(name, "x"))
    except FileExistsError:
        return False

def at(step, rank):
    return state.step == step and hvd.rank() == rank and once(f"at {{step}} {{rank}}")

def die(number=signal.SIGKILL):
    signal.raise_signal(number)

def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)

sets = []
{start}
hvd.init(process_sets=sets)
state = hvd.elastic.ObjectState(step=0, total=0.0, extra=None)
{before}

@hvd.elastic.run
def train(state):
{entry}
    while state.step < {steps} or hvd.size() < {size}:
{step}
        if state.step < {steps}:
            state.total += float(hvd.allreduce([float(state.step)])[0])
            state.step += 1
        else:
            time.sleep(0.01)
        state.commit()

{call}
{after}
if hvd.rank() == 0:
    print("total", state.total)
"""
RIGHT_TOTAL = f"total {float(sum(range(STEPS)))}\n"


def script(folder, *, start="", before="", entry="", step="", call="train(state)", after="", size=1):
    """Gives the command. The pieces go before init, before the elastic function, at its entry, at the start
    of each step, in the place of its call, and after it. It trains until the job has `size` workers.
    """

    def indented(text, depth=0):
        return textwrap.indent(textwrap.dedent(text), " " * depth)

    pieces = {"start": start, "before": before, "call": call, "after": after}
    source = TEMPLATE.format(
        **{name: indented(text) for name, text in pieces.items()},
        entry=indented(entry, 4),
        step=indented(step, 8),
        steps=STEPS,
        size=size,
    )
    (folder / "train.py").write_text(source)
    return [sys.executable, "train.py"]


def wrapped(command, after="true"):
    return ["sh", "-c", f'"$@"; {after}', "-", *command]
