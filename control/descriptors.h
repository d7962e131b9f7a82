#pragma once

#include <sys/resource.h>

#include <string>
#include <string_view>
#include <utility>

#include "common/fd.h"

namespace roundel {

// Everything made here is closed on exec. Failures are thrown as Failure.

struct Pipe {
  Fd read;
  Fd write;
};

[[nodiscard]] Pipe make_pipe();
[[nodiscard]] std::pair<Fd, Fd> make_socket_pair();
[[nodiscard]] Fd duplicate(int fd);
[[nodiscard]] Fd open_null();
/// A file in memory with those contents. If that fails, the error reads "cannot <action>: ...".
[[nodiscard]] Fd make_memory_file(std::string_view contents,
                                  std::string_view action = "make a file in memory");
void make_nonblocking(int fd);

/// Opens /dev/null as whichever of descriptors 0 to 2 are closed, so that no socket takes their place.
void fill_standard_descriptors();

/// Writes all of `bytes`, waiting as long as it takes. Returns 0, or the errno value that stopped it.
[[nodiscard]] int write_all(int fd, std::string_view bytes);

/// Appends what a non-blocking descriptor has ready, up to 64 KiB. Returns false at end of file.
bool read_some(int fd, std::string& into);

/// The contents of a small file, or nothing if it cannot be read.
[[nodiscard]] std::string read_file(const std::string& path);

/// Lets this process open as many descriptors as its hard limit allows.
void raise_descriptor_limit();

/// How many descriptors this process may have now.
[[nodiscard]] size_t descriptor_limit();

/// The limit from before raise_descriptor_limit(). Children get it back: a high one breaks select().
[[nodiscard]] const rlimit& inherited_descriptor_limit();

}  // namespace roundel
