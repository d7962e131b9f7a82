# shellcheck shell=bash
# For scripts/setup: the environments under .venv. Each is made from a file in requirements/, of which it gets a copy
# at the very end, so that an interrupted install is done again.

need_micromamba() {
  command -v micromamba >/dev/null || fail "$1 from conda-forge, which needs micromamba. That is one file, and needs no root:
    \"\$SHELL\" <(curl -L https://micro.mamba.pm/install.sh)
  Then open a new shell, and run this again."
}

# conda_environment NAME
conda_environment() {
  local folder=$PWD/.venv/$1 requirements=requirements/$1.txt
  if cmp -s "$requirements" "$folder/$1.txt"; then return; fi
  need_micromamba "the packages of $requirements come"
  say "installing $requirements into .venv/$1"
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge --file "$requirements" ||
    fail "micromamba could not install $requirements; see its message above"
  cp "$requirements" "$folder/"
}

base_python() { if [[ -d .venv/conda ]]; then echo .venv/conda/bin/python; else echo /usr/bin/python3; fi; }

site_packages_of() { "$1/bin/python" -c 'import site; print(site.getsitepackages()[0])'; }

# uv takes a fraction of pip's time, but does not read pip's settings.
uv_install() {
  local index
  index=${PIP_INDEX_URL:-$(.venv/bin/python -m pip config get global.index-url 2>/dev/null || true)}
  .venv/bin/uv pip install --quiet --system-certs ${index:+--default-index "$index"} "$@"
}

# python_packages FOLDER NAME
python_packages() {
  if cmp -s "requirements/$2.txt" "$1/$2.txt"; then return; fi
  say "installing requirements/$2.txt into $1"
  uv_install --python "$1/bin/python" --requirement "requirements/$2.txt"
  cp "requirements/$2.txt" "$1/"
}

# The other Python environments need this one first. The package is that of build/, so an edit needs no install.
python_tools() {
  if [[ ! -x .venv/bin/uv || ! -x .venv/bin/python ]]; then
    "$(base_python)" -m venv .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check uv==0.13.15
  fi
  python_packages .venv dev
  ln -sf -t .venv/bin ../../build/bin/roundel ../../build/bin/horovodrun
  echo "$PWD/build/python" >"$(site_packages_of .venv)/roundel.pth"
}

# python_environment NAME [FOLDER...]: it also imports from the folders.
python_environment() {
  local folder=.venv/$1
  [[ -x $folder/bin/python ]] || "$(base_python)" -m venv --without-pip "$folder"
  printf '%s\n' "${@:2}" >"$(site_packages_of "$folder")/roundel.pth"
  python_packages "$folder" "$1"
}

# NVIDIA's wheels are put together as a toolkit's folder would be.
cuda_toolkit() {
  say "installing the CUDA toolkit and NCCL into .venv/cuda"
  rm -rf .venv/cuda .venv/cuda-wheels
  uv_install --python .venv/bin/python --no-deps --target .venv/cuda-wheels --requirement requirements/cuda.txt
  cp -rl .venv/cuda-wheels/nvidia/nccl/{include,lib} .venv/cuda-wheels/nvidia/cu13/
  ln -s lib .venv/cuda-wheels/nvidia/cu13/lib64
  mv .venv/cuda-wheels/nvidia/cu13 .venv/cuda
  rm -r .venv/cuda-wheels
}
