// The stacks of all Python threads, for the library's thread, whether or not it can get the interpreter's
// lock.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <future>
#include <string>
#include <thread>

#include "context.h"

namespace roundel::python {
namespace {

// Python's faulthandler is registered for it. It is ignored by default, so it harms nothing if that is
// undone.
constexpr int kDumpSignal = SIGURG;
constexpr size_t kMostDumpBytes = 1 << 20;

struct Dumper {
  int file = -1;
  std::atomic<bool> may_take_lock = true;  ///< Not once the interpreter is about to end.
  std::atomic<bool> is_due = false;
  std::future<void> helper;
  std::string text;
};

/// On the calling thread alone, so that no wait of the program's is interrupted.
void dump_if_due(Dumper& dumper) {
  if (!dumper.is_due.exchange(false)) return;
  sigset_t one;
  ::sigemptyset(&one);
  ::sigaddset(&one, kDumpSignal);
  ::pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
  ::raise(kDumpSignal);
  ::pthread_sigmask(SIG_BLOCK, &one, nullptr);
}

// Reading the frames of a thread that runs could crash. They stand still while we hold the lock, and also
// while another thread does not let go of it.
void dump(Dumper& dumper) {
  using namespace std::chrono_literals;
  dumper.is_due = true;
  const auto is_helper_done = [&](std::chrono::milliseconds patience) {
    return !dumper.helper.valid() || dumper.helper.wait_for(patience) == std::future_status::ready;
  };
  if (dumper.may_take_lock && is_helper_done(0ms)) {
    std::promise<void> done;
    dumper.helper = done.get_future();
    std::thread([&dumper, done = std::move(done)]() mutable {
      const PyGILState_STATE held = PyGILState_Ensure();
      dump_if_due(dumper);
      PyGILState_Release(held);
      done.set_value();
    }).detach();
  }
  is_helper_done(400ms);
  dump_if_due(dumper);
}

/// Puts the main thread, which comes last, first, and leaves out those that run no Python.
std::string tidy(std::string_view dump) {
  std::string text;
  while (!dump.empty()) {
    const std::string_view thread = dump.substr(0, std::min(dump.find("\n\n"), dump.size() - 1) + 1);
    if (thread.find("\n  File ") != std::string_view::npos) text.insert(0, thread);
    dump.remove_prefix(std::min(thread.size() + 1, dump.size()));
  }
  return text;
}

const char* describe_stacks(void* user) try {
  Dumper& dumper = *static_cast<Dumper*>(user);
  if (::ftruncate(dumper.file, 0) != 0 || ::lseek(dumper.file, 0, SEEK_SET) != 0) return nullptr;
  dump(dumper);
  std::string bytes(kMostDumpBytes, '\0');
  bytes.resize(std::max<ssize_t>(::pread(dumper.file, bytes.data(), bytes.size(), 0), 0));
  dumper.text = tidy(bytes);
  return dumper.text.c_str();
} catch (const std::exception&) {
  return nullptr;
}

}  // namespace

void provide_stacks() {
  if (std::getenv("ROUNDEL_AGENT") == nullptr) return;
  // The library's thread may use it until the process ends.
  static Dumper& dumper = *new Dumper{::memfd_create("roundel-stacks", MFD_CLOEXEC)};
  if (dumper.file < 0) return;
  nb::module_::import_("faulthandler")
      .attr("register")(kDumpSignal, nb::arg("file") = dumper.file, nb::arg("chain") = true);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] { dumper.may_take_lock = false; }));
  check(roundel_provide_stacks(describe_stacks, &dumper));
}

}  // namespace roundel::python
