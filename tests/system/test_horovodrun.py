"""Horovod's command lines and config files, and what they give real workers."""

import json
import shlex
import subprocess

import pytest

from harness import BUILD, ROOT, ROUNDEL, Job, python

HOROVODRUN = BUILD / "bin" / "horovodrun"

SHOW_VARIABLES = python("""
    import json, os
    print(json.dumps({k: v for k, v in os.environ.items() if k.startswith(("HOROVOD_", "NCCL_", "MY_"))}))
""")

# The flag, the same in a config file, and the variable.
SETTINGS = [
    ("--fusion-threshold-mb 4096", "params.fusion_threshold_mb: 4096", "FUSION_THRESHOLD=4294967296"),
    ("--cycle-time-ms 5", "params.cycle_time_ms: 5", "CYCLE_TIME=5.0"),
    ("--cache-capacity 0", "params.cache_capacity: 0", "CACHE_CAPACITY=0"),
    ("--hierarchical-allreduce", "params.hierarchical_allreduce: true", "HIERARCHICAL_ALLREDUCE=1"),
    ("--no-hierarchical-allgather", "params.hierarchical_allgather: false", "HIERARCHICAL_ALLGATHER=0"),
    ("--torus-allreduce", "params.torus_allreduce: yes", "TORUS_ALLREDUCE=1"),
    ("--autotune", "autotune.enabled: True", "AUTOTUNE=1"),
    ("--autotune-log-file 'a b.csv'", "autotune.log_file: a b.csv", "AUTOTUNE_LOG=a b.csv"),
    ("--autotune-warmup-samples 4", "autotune.warmup_samples: 4", "AUTOTUNE_WARMUP_SAMPLES=4"),
    ("--autotune-steps-per-sample=6", "autotune.steps_per_sample: 6", "AUTOTUNE_STEPS_PER_SAMPLE=6"),
    ("--autotune-bayes 7", "autotune.bayes_opt_max_samples: 7", "AUTOTUNE_BAYES_OPT_MAX_SAMPLES=7"),
    ("--autotune-gauss .2", "autotune.gaussian_process_noise: 0.2", "AUTOTUNE_GAUSSIAN_PROCESS_NOISE=0.2"),
    ("--timeline-filename t.json", "timeline.filename: t.json", "TIMELINE=t.json"),
    ("--timeline-mark-cycles", "timeline.mark_cycles: true", "TIMELINE_MARK_CYCLES=1"),
    ("--no-stall-check", "stall_check.enabled: false", "STALL_CHECK_DISABLE=1"),
    ("--stall-check-warning 8", "stall_check.warning_time_seconds: 8", "STALL_CHECK_TIME_SECONDS=8"),
    ("--stall-check-shutdown 9", "stall_check.shutdown_time_seconds: 9", "STALL_SHUTDOWN_TIME_SECONDS=9"),
    ("--mpi-threads-disable", "library_options.mpi_threads_disable: true", "MPI_THREADS_DISABLE=1"),
    ("--num-nccl-streams 2", "library_options.num_nccl_streams: 2", "NUM_NCCL_STREAMS=2"),
    ("--thread-affinity 1", "library_options.thread_affinity: 1", "THREAD_AFFINITY=1"),
    ("--gloo-timeout-seconds 60", "library_options.gloo_timeout_seconds: 60", "GLOO_TIMEOUT_SECONDS=60"),
    ("--log-level ERROR", "logging.level: error", "LOG_LEVEL=ERROR"),
    ("--log-without-timestamp", "logging.with_timestamp: false", "LOG_HIDE_TIME=1"),
]
VARIABLES = dict(f"HOROVOD_{variable}".split("=") for _, _, variable in SETTINGS)


@pytest.fixture
def horovodrun(tmp_path, tmp_path_factory, request):
    def run(*arguments, status=0, env=None, program=HOROVODRUN):
        command = list(map(str, [program, *arguments]))
        logs = tmp_path_factory.mktemp("logs")
        job = Job(command, env=env or {}, cwd=tmp_path, logs=logs, cluster=None, streams={})
        request.addfinalizer(job.kill)
        result = job.wait()
        assert result.status == status, result
        return result

    return run


def variables(result, rank=0):
    return json.loads(result.lines(rank)[0])


def test_every_flag_exports_its_variable(horovodrun):
    flags = [word for flag, _, _ in SETTINGS for word in shlex.split(flag)]
    result = horovodrun("-np", 2, *flags, "--tcp", *SHOW_VARIABLES, env={"HOROVOD_CYCLE_TIME": "99"})
    assert variables(result, 1).items() >= {**VARIABLES, "NCCL_IB_DISABLE": "1"}.items()


def test_every_config_key_exports_its_variable(horovodrun, tmp_path):
    sections = {}
    for _, setting, _ in SETTINGS:
        section, line = setting.split(".", 1)
        sections[section] = sections.get(section, f"{section}:\n") + f"  {line}\n"
    (tmp_path / "c.yaml").write_text("controller: Gloo\n" + "".join(sections.values()))
    result = horovodrun("-np", 1, "--config-file", "c.yaml", *SHOW_VARIABLES)
    assert variables(result).items() >= VARIABLES.items()
    assert "unknown" not in result.stderr


def test_a_variable_is_exported_only_when_asked_for(horovodrun):
    result = horovodrun("-np", 1, *SHOW_VARIABLES)
    assert variables(result).keys().isdisjoint(VARIABLES)
    assert variables(result)["HOROVOD_CONTROLLER"] == variables(result)["HOROVOD_CPU_OPERATIONS"] == "gloo"
    assert result.stderr == ""


@pytest.mark.parametrize("step", [1, -1])
def test_a_flag_beats_the_file_wherever_it_stands(horovodrun, tmp_path, step):
    (tmp_path / "c.yaml").write_text("params: {fusion_threshold_mb: 1}\nlogging: {level: FATAL}\n")
    flags = ["--fusion-threshold-mb=0", "--config-file=c.yaml"][::step]
    seen = variables(horovodrun("-np", 1, *flags, *SHOW_VARIABLES))
    assert (seen["HOROVOD_FUSION_THRESHOLD"], seen["HOROVOD_LOG_LEVEL"]) == ("0", "FATAL")


@pytest.mark.parametrize(
    "flag",
    [
        "--gloo",
        "--mpi",
        "--jsrun",
        "--mpi-args=-x A=secret",
        "--binding-args=",
        "--disable-cache",
        "--autotune",
    ],
)
def test_a_flag_whose_purpose_is_gone_costs_one_line(horovodrun, flag):
    result = horovodrun("-np", 1, flag, "echo", "trained")
    assert result.lines(0) == ["trained"]
    [line] = result.stderr.splitlines()
    assert line.startswith(f"roundel: {flag.partition('=')[0]} has no effect: ")
    assert "secret" not in line


def test_x_sets_variables_and_mentions_one_that_is_unset(horovodrun):
    flags = ["-x", "MY_A=1", "-x", 'MY_A={"b": "$c=d"}\n', "-x", "MY_B=", "-x", "MY_C", "-x", "MY_UNSET"]
    result = horovodrun("-np", 1, *flags, *SHOW_VARIABLES, env={"MY_B": "inherited", "MY_C": "kept"})
    mine = {name: value for name, value in variables(result).items() if name.startswith("MY_")}
    assert mine == {"MY_A": '{"b": "$c=d"}\n', "MY_B": "", "MY_C": "kept"}
    assert "-x MY_UNSET has no effect" in result.stderr


def test_the_start_timeout_falls_back_on_its_variable(horovodrun):
    env = {"HOROVOD_START_TIMEOUT": "soon"}
    assert "HOROVOD_START_TIMEOUT must be" in horovodrun("-np", 1, "true", env=env, status=2).stderr
    horovodrun("-np", 1, "--start-timeout", 20, "true", env=env)


def test_a_discovery_script_that_fails_at_once_starts_nothing(horovodrun, tmp_path):
    script = "echo no credentials >&2; exit 3"
    result = horovodrun("-np", 1, "--host-discovery-script", script, "touch", "started", status=125)
    assert "the host discovery script exited with status 3: no credentials" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_version_is_the_one_that_scripts_expect_and_says_whose_it_is(horovodrun):
    result = horovodrun("--version")
    assert result.stdout == "0.28.1\n"
    assert "this is Roundel" in result.stderr


def test_check_build_claims_no_library_that_is_not_there(horovodrun):
    report = horovodrun("-cb").stdout
    # Its bytes, since what it loads at run time is in no table of symbols.
    symbols = (BUILD / "lib" / "libroundel.so").read_bytes().decode("latin-1")
    for name, prefix in [("NCCL", "ncclAllReduce"), ("MPI", "MPI_Allreduce"), ("Gloo", "4gloo")]:
        assert f"[{'X' if prefix in symbols else ' '}] {name}\n" in report


def test_the_help_leads_with_examples_and_the_manual_has_its_flags(horovodrun):
    text = horovodrun("--help").stdout
    assert text.index("  horovodrun -np 4 ") < text.index("Usage:") < text.index("\nHosts:\n")
    assert max(map(len, text.splitlines())) <= 100
    flags = {word.rstrip(",") for word in text.partition("Usage:")[2].split() if word.startswith("--")}
    assert "--hostfile" in flags
    pages = ("options.md", "elastic.md", "agents.md", "torchrun.md")
    manual = "".join((ROOT / "docs" / page).read_text() for page in pages)
    assert [flag for flag in flags if flag not in manual] == []


def test_horovodrun_is_installed(horovodrun, tmp_path):
    install = ["cmake", "--install", BUILD / "launcher", "--prefix", tmp_path / "staged"]
    subprocess.run(install, check=True, capture_output=True, timeout=60)
    program = (tmp_path / "staged").rename(tmp_path / "moved") / "bin" / "horovodrun"
    assert program.resolve() == program.with_name(ROUNDEL.name)
    assert horovodrun("-np", 2, "sh", "-c", "echo $HOROVOD_RANK", program=program).lines(1) == ["1"]
