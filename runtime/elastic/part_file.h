#pragma once

#include "runtime/elastic/parts.h"

// Between a part in memory and its file. Everything throws Failure.
namespace roundel::runtime {

/// A copy of what goes into one rank's file: its per-rank entries, and its share of all that several ranks
/// have.
class PartFile {
 public:
  PartFile(const Snapshot& replicated, const HeldParts& held, const Part& part, uint64_t history);

  /// It refers to this object.
  [[nodiscard]] checkpoint::Commit commit() const;

 private:
  uint64_t sequence_;
  checkpoint::PartId id_;
  std::vector<checkpoint::Entry> index_;
  Snapshot contents_;
};

/// Reads the entries of that scope into the host's memory. `File` is a Reader or a FileReader.
template <class File>
void read_scope(const File& file, checkpoint::Scope scope, Snapshot& into) {
  std::vector<checkpoint::Entry> index = file.entries();
  std::erase_if(index, [&](const checkpoint::Entry& entry) { return entry.scope != scope; });
  into.lay_out(index);
  into.provide_on_host();
  auto next = into.entries().begin();
  file.read_all([&](size_t number) {
    return file.entries()[number].scope == scope ? into.contents(*next++) : std::span<std::byte>();
  });
}

}  // namespace roundel::runtime
