"""What a distributed run saves is opened in .venv/deepmd, where Roundel is not installed."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from harness.paths import BUILD, ROOT

PROGRAMS = ROOT / ".venv" / "deepmd" / "bin"
pytestmark = pytest.mark.timeout(400)


def without_roundel(folder, *command):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def python_without_roundel(folder, source):
    check = (
        "from importlib.util import find_spec; assert not (find_spec('roundel') or find_spec('horovod'))\n"
    )
    return without_roundel(folder, PROGRAMS / "python", "-c", check + textwrap.dedent(source))


def test_a_checkpoint_a_meta_graph_a_saved_model_and_a_keras_model(roundel, tmp_path):
    source = """if True:
        import horovod.keras, horovod.tensorflow as hvd, keras, numpy, tensorflow as tf
        v1 = tf.compat.v1
        hvd.init()

        class Module(tf.Module):
            weight = None
            @tf.function(input_signature=[])
            def train(self):
                self.weight.assign_add(hvd.allreduce(1.0, op=hvd.Sum))
            @tf.function(input_signature=[])
            def serve(self):
                return 10 * self.weight

        module = Module()
        module.weight = tf.Variable(0.0)
        module.train()
        model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(horovod.keras.DistributedOptimizer(keras.optimizers.SGD(0.5)), "mse")
        model.train_on_batch(numpy.ones((1, 1)), numpy.full((1, 1), hvd.rank()))
        if hvd.rank() == 0:
            tf.saved_model.save(module, "module", {"serve": module.serve})
            model.save("model.keras")

        with tf.Graph().as_default(), v1.Session() as session:
            weight = v1.get_variable("weight", initializer=0.0)
            tf.identity(10 * weight, "output")
            optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(1.0))
            step = optimizer.minimize(-weight * hvd.rank())
            session.run(v1.global_variables_initializer())
            session.run(hvd.broadcast_global_variables(0))
            session.run(step)
            if hvd.rank() == 0:
                v1.train.Saver().save(session, "./graph")
    """
    roundel.run("-np", 2, sys.executable, "-c", source, timeout=110)
    output = python_without_roundel(tmp_path, """
        import keras, tensorflow as tf
        v1 = tf.compat.v1
        print(float(tf.saved_model.load("module").signatures["serve"]()["output_0"]))
        model = keras.models.load_model("model.keras")
        print(float(model(tf.ones([1, 1]))[0, 0]), type(model.optimizer) is keras.optimizers.SGD)
        with tf.Graph().as_default() as graph, v1.Session() as session:
            v1.train.import_meta_graph("graph.meta").restore(session, "./graph")
            frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["output"])
        with tf.Graph().as_default(), v1.Session() as session:
            print(session.run(tf.import_graph_def(frozen, return_elements=["output:0"])[0]))
    """)  # fmt: skip
    assert output.split() == ["20.0", "1.0", "True", "5.0"]


def write_system(folder):
    """Frames of 8 atoms that repel each other with exp(-r), in a box too wide for images to matter."""
    lattice = np.stack(np.meshgrid(*[[5.0, 7.0]] * 3), -1).reshape(8, 3)
    positions = lattice + np.random.default_rng(0).normal(0, 0.2, (40, 8, 3))
    offsets = positions[:, :, None] - positions[:, None]
    distances = np.linalg.norm(offsets, axis=-1) + 1e3 * np.eye(8)
    arrays = {
        "coord": positions,
        "box": np.tile(12 * np.eye(3), (40, 1, 1)),
        "energy": np.exp(-distances).sum((1, 2)) / 2,
        "force": ((np.exp(-distances) / distances)[..., None] * offsets).sum(2),
    }
    (folder / "set.000").mkdir(parents=True)
    (folder / "type.raw").write_text("0\n" * 8)
    for name, array in arrays.items():
        np.save(folder / "set.000" / name, array.reshape(40, -1))
    return arrays


def write_deepmd_input(folder, steps):
    settings = {
        "model": {
            "type_map": ["Ar"],
            "descriptor": {
                "type": "se_e2_a",
                "sel": [8],
                "rcut": 5.0,
                "neuron": [4, 8],
                "axis_neuron": 2,
                "seed": 1,
            },
            "fitting_net": {"neuron": [16, 16], "seed": 1},
        },
        "learning_rate": {"type": "exp", "start_lr": 2e-3, "stop_lr": 1e-3, "decay_steps": 50},
        "loss": {"start_pref_e": 1, "limit_pref_e": 1, "start_pref_f": 100, "limit_pref_f": 100},
        "training": {
            "training_data": {"systems": ["system"], "batch_size": 2},
            "numb_steps": steps,
            "seed": 1,
        },
    }
    (folder / "input.json").write_text(json.dumps(settings))
    return [PROGRAMS / "dp", "--tf", "train", "--skip-neighbor-stat", "input.json"]


def test_deepmd_logs_its_true_ranks_under_mpirun(cluster, tmp_path):
    write_system(tmp_path / "system")
    train = [*write_deepmd_input(tmp_path, 2), "--mpi-log", "workers", "--log-path", "train.log"]
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-np", "2"]
    without_roundel(tmp_path, *cluster.on_head([f"PYTHONPATH={BUILD / 'python'}", *mpirun, *train], tmp_path))
    for rank in range(2):
        assert "Scale learning rate by coef: 2" in (tmp_path / f"train_{rank}.log").read_text()


def test_deepmd_trains_and_freezes(roundel, tmp_path):
    forces = write_system(tmp_path / "system")["force"]
    train = write_deepmd_input(tmp_path, 200)
    result = roundel.run("-np", 4, *train, env={"PYTHONPATH": str(BUILD / "python")}, timeout=300)
    assert "Scale learning rate by coef: 4" in result.stdout + result.stderr
    assert b"Roundel" in (tmp_path / "model.ckpt.meta").read_bytes()

    without_roundel(tmp_path, PROGRAMS / "dp", "--tf", "freeze", "-o", "frozen.pb")
    python_without_roundel(tmp_path, """
        import numpy as np
        from deepmd.infer import DeepPot
        positions, boxes = (np.load(f"system/set.000/{name}.npy") for name in ("coord", "box"))
        np.save("forces", DeepPot("frozen.pb").eval(positions, boxes, [0] * 8)[1])
    """)  # fmt: skip
    assert np.std(np.load(tmp_path / "forces.npy") - forces) < np.std(forces) / 2
