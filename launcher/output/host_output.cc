#include "launcher/output/host_output.h"

#include <unistd.h>

#include "common/concat.h"

namespace roundel::launcher {

void HostOutput::show(uint32_t rank, bool is_stderr, std::string_view bytes, Callback done) {
  const int fd = is_stderr ? STDERR_FILENO : STDOUT_FILENO;
  LineTagger& tagger =
      streams_.try_emplace({rank, fd}, concat('[', rank, is_stderr ? "]<stderr>:" : "]<stdout>:"))
          .first->second;
  console_.write(fd, bytes.empty() ? tagger.flush() : tagger.feed(bytes), std::move(done));
}

void HostOutput::flush() {
  for (auto& [stream, tagger] : streams_) console_.write(stream.second, tagger.flush());
  streams_.clear();
}

}  // namespace roundel::launcher
