#include "tests/stand_in/nccl/meeting.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "tests/stand_in/breach.h"

namespace roundel::stand_in {

struct Meeting::Shared {
  struct Seat {
    std::atomic<int> size;  ///< Written last.
    std::atomic<bool> left;
    size_t host;
    int device;
  };
  struct Pipe {
    static constexpr size_t kBytes = size_t{128} << 10;
    std::atomic<uint64_t> written;
    std::atomic<uint64_t> read;
    std::array<std::byte, kBytes> bytes;
  };

  std::atomic<bool> spoiled;
  std::array<Seat, kMostRanks> seats;
  std::array<std::array<Pipe, kMostRanks>, kMostRanks> pipes;
};

Meeting::Meeting(std::string path, Fd file)
    : path_(std::move(path)),
      file_(std::move(file)),
      shared_(static_cast<Shared*>(
          ::mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0))) {}

Meeting::~Meeting() {
  ::munmap(shared_, sizeof(Shared));
  if (is_host_) ::unlink(path_.c_str());
}

std::shared_ptr<Meeting> Meeting::call(ncclUniqueId& id) {
  std::string path = concat(setting("TMPDIR", "/tmp"), "/nccl-XXXXXX");
  Fd file(::mkostemp(path.data(), O_CLOEXEC));
  require(file && ::ftruncate(file.get(), sizeof(Shared)) == 0 && path.size() < sizeof id, "cannot make ",
          path);
  id = {};
  path.copy(id.internal, sizeof id);
  auto meeting = std::make_shared<Meeting>(path, std::move(file));
  meeting->is_host_ = true;
  meeting->hold(kMostRanks);
  return meeting;
}

std::shared_ptr<Meeting> Meeting::find(const ncclUniqueId& id) {
  const std::string path(id.internal, ::strnlen(id.internal, sizeof id));
  Fd file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file) return nullptr;
  auto meeting = std::make_shared<Meeting>(path, std::move(file));
  return meeting->holder(kMostRanks) < 0 ? nullptr : meeting;
}

void Meeting::hold(int byte) const {
  const struct flock lock { .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };
  ::fcntl(file_.get(), F_SETLK, &lock);
}

pid_t Meeting::holder(int byte) const {
  struct flock lock {
    .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1
  };
  ::fcntl(file_.get(), F_GETLK, &lock);
  return lock.l_type == F_UNLCK ? -1 : lock.l_pid;
}

void Meeting::check_in(int rank, int size, const std::string& host, int device) {
  require(size <= kMostRanks, "the stand-in takes ", kMostRanks, " ranks at most");
  rank_ = rank;
  size_ = size;
  Shared::Seat& seat = shared_->seats[rank];
  if (seat.size != 0) {
    shared_->spoiled = true;
    return;
  }
  hold(rank);
  seat.host = std::hash<std::string>()(host);
  seat.device = device;
  seat.size = size;
}

bool Meeting::is_complete() {
  const auto seats = std::span(shared_->seats).first(size_);
  if (shared_->spoiled || !std::ranges::all_of(seats, [&](const auto& seat) { return seat.size == size_; }))
    return false;
  ::unlink(path_.c_str());
  return true;
}

bool Meeting::shares_a_gpu() const {
  const Shared::Seat& mine = shared_->seats[rank_];
  const auto same = [&](const auto& seat) { return seat.host == mine.host && seat.device == mine.device; };
  return std::ranges::count_if(std::span(shared_->seats).first(size_), same) > 1;
}

void Meeting::leave() { shared_->seats[rank_].left = true; }

bool Meeting::is_gone(int rank) const {
  return rank != rank_ && (shared_->seats[rank].left || holder(rank) < 0);
}

bool Meeting::has_frozen_neighbour() const {
  for (int rank = 0; rank < size_; ++rank) {
    const Shared::Seat& seat = shared_->seats[rank];
    if (rank == rank_ || seat.size == 0 || seat.host != shared_->seats[rank_].host) continue;
    std::string status;
    std::getline(std::ifstream(concat("/proc/", holder(rank), "/stat")), status);
    if (status.find(") T ") != std::string::npos) return true;
  }
  return false;
}

size_t Meeting::send(int to, std::span<const std::byte> bytes) {
  auto& [written, read, room] = shared_->pipes[rank_][to];
  const size_t at = written % room.size();
  const size_t length = std::min({bytes.size(), room.size() - at, room.size() - (written - read)});
  std::copy_n(bytes.data(), length, room.data() + at);
  written += length;
  return length;
}

size_t Meeting::receive(int from, std::span<std::byte> bytes) {
  auto& [written, read, room] = shared_->pipes[from][rank_];
  const size_t at = read % room.size();
  const size_t length = std::min({bytes.size(), room.size() - at, written - read});
  std::copy_n(room.data() + at, length, bytes.data());
  read += length;
  return length;
}

}  // namespace roundel::stand_in
