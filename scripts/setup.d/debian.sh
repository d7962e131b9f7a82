# shellcheck shell=bash
# For scripts/setup: Debian's packages.

# debian_packages PURPOSE: by their names in Debian 12.
debian_packages() {
  case $1 in
    product)
      echo g++ cmake ninja-build ccache pkg-config catch2 \
        libgrpc++-dev libprotobuf-dev protobuf-compiler libprotobuf-c-dev protobuf-c-compiler \
        libc-ares-dev libre2-dev libssl-dev zlib1g-dev \
        libboost1.81-dev libcli11-dev libspdlog-dev libyaml-cpp-dev nlohmann-json3-dev libhwy-dev libxxhash-dev
      ;;
    python) echo python3 python3-venv python3-dev ca-certificates ;;
    demo) debian_packages product && echo dataset-fashion-mnist ;;
    wheel) debian_packages product && debian_packages python ;;
    bench) debian_packages demo && echo python3 libopenmpi-dev openmpi-bin libmpich-dev mpich iproute2 iptables ;;
    test | python-bench | elastic-bench)
      debian_packages bench && debian_packages python && echo curl git openssh-server openssh-client nftables zsh fish
      ;;
    frameworks) debian_packages test && echo default-jre-headless libquadmath0 ;;
    clusters)
      debian_packages test && echo slurmctld slurmd slurm-client munge \
        containerd runc containernetworking-plugins busybox-static buildah debootstrap openssl
      ;;
    lint) debian_packages test && echo clang-format clang-tidy-22 shellcheck ;;
    fuzz) debian_packages demo && echo clang libclang-rt-dev ;;
  esac
}

is_debian_12() { grep -qsx VERSION_CODENAME=bookworm /etc/os-release; }

missing_packages() {
  comm -23 <(printf '%s\n' "$@" | sort -u) \
    <(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort -u)
}

# On a shared machine sudo is there for everybody, and asking it would only be reported.
can_use_apt() {
  command -v apt-get >/dev/null || return
  ((EUID == 0)) || sudo -n true 2>/dev/null || { [[ -t 0 ]] && id -nG | grep -qw sudo; }
}

apt_install() {
  local missing as_root=()
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  say "installing ${missing[*]}"
  if [[ " ${missing[*]} " == *" openssh-server "* ]]; then
    say "Debian starts an SSH service with openssh-server. The tests run their own, so you may turn it off:" \
      "systemctl disable --now ssh"
  fi
  if [[ " ${missing[*]} " == *" slurmd "* || " ${missing[*]} " == *" containerd "* ]]; then
    say "the same holds for the services containerd, munge, slurmctld and slurmd"
  fi
  # One unreachable source, which we may not even need, fails the whole update.
  "${as_root[@]}" apt-get update -qq || say "apt-get update failed; trying the lists at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" ||
    fail "apt-get could not install the packages; see its message above"
}
