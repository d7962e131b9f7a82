#include "checkpoint/reader.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <utility>

#include "common/ranks.h"

namespace roundel::checkpoint {
namespace {

constexpr uint64_t kMostParts = 1 << 24;

struct History {
  std::set<uint64_t> numbers;
  std::filesystem::path some_file;
};

std::optional<PartId> parse_part_name(const std::string& name) {
  PartId part;
  const char* at = name.data();
  const char* const end = at + name.size();
  for (uint64_t* field : {&part.number, &part.count, &part.history}) {
    at = std::find_if(at, end, [](char each) { return each >= '0' && each <= '9'; });
    at = std::from_chars(at, end, *field).ptr;
  }
  const bool fits = part.number < part.count && part.count <= kMostParts && name == name_of(part);
  return fits ? std::optional(part) : std::nullopt;
}

/// By history and count.
std::map<std::pair<uint64_t, uint64_t>, History> list_parts(const std::filesystem::path& folder) {
  std::map<std::pair<uint64_t, uint64_t>, History> histories;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    const std::optional<PartId> part = parse_part_name(file->path().filename());
    if (!part) continue;
    History& history = histories[{part->history, part->count}];
    history.numbers.insert(part->number);
    history.some_file = file->path();
  }
  if (error && error != std::errc::no_such_file_or_directory)
    throw_errno(concat("read the checkpoint ", folder.string()), error.value());
  return histories;
}

void naming_part(const PartId& part, const std::function<void()>& body) {
  try {
    body();
  } catch (const Damage& damage) {
    throw Damage(concat("its file ", name_of(part), " is damaged (", damage.what(), ')'));
  }
}

FileReader open_part(const std::filesystem::path& folder, const PartId& part) {
  FileReader file(folder / name_of(part));
  if (file.part() != part) throw Damage("it has another part's contents");
  return file;
}

}  // namespace

std::string name_of(const PartId& part) {
  return concat("rank-", part.number, "-of-", part.count, '.', part.history);
}

bool holds_parts(const std::filesystem::path& folder) { return !list_parts(folder).empty(); }

PartId find_parts(const std::filesystem::path& folder) {
  const auto histories = list_parts(folder);
  if (histories.empty()) throw Damage("it has no parts");
  const auto& [id, history] = *std::ranges::max_element(histories, {}, [](const auto& each) {
    std::error_code ignored;
    return std::pair(each.second.numbers.size() == each.first.second,
                     std::filesystem::last_write_time(each.second.some_file, ignored));
  });
  std::vector<int> missing;
  for (uint64_t number = 0; number < id.second; ++number) {
    if (!history.numbers.contains(number)) missing.push_back(static_cast<int>(number));
  }
  if (!missing.empty()) throw Damage(concat("it has no part from ", list_ranks(missing), " of ", id.second));
  return {id.first, 0, id.second};
}

void with_part(const std::filesystem::path& folder, const PartId& part,
               const std::function<void(const FileReader&)>& use) {
  naming_part(part, [&] { use(open_part(folder, part)); });
}

Reader::Reader(std::filesystem::path path) : path_(std::move(path)) {
  if (std::error_code ignored; std::filesystem::is_directory(path_, ignored)) {
    for (PartId part = find_parts(path_); part.number < part.count; ++part.number)
      naming_part(part, [&] { files_.push_back(open_part(path_, part)); });
    list_entries_of_parts();
    return;
  }
  entries_ = files_.emplace_back(path_).entries();
  if (part()) throw Damage("it is one rank's part of one");
}

void Reader::list_entries_of_parts() {
  std::map<std::string, std::vector<Source>> by_name;
  for (size_t file = 0; file < files_.size(); ++file) {
    for (size_t number = 0; const Entry& entry : files_[file].entries()) {
      if (entry.scope != Scope::kPerRank || file == 0) by_name[entry.name].push_back({file, number});
      ++number;
    }
  }
  for (auto& [name, sources] : by_name) {
    const auto entry_at = [this](Source source) -> const Entry& {
      return files_[source.file].entries()[source.entry];
    };
    const Entry& first = entry_at(sources[0]);
    Entry& whole = entries_.emplace_back(first);
    whole.placement = {};
    if (first.scope == Scope::kShard) {
      whole.shape = first.placement.whole;
      std::set<Block> blocks;
      size_t bytes = 0;
      std::erase_if(sources, [&](Source source) {
        const Entry& shard = entry_at(source);
        if (shard.scope != Scope::kShard || shard.element != whole.element ||
            shard.placement.whole != whole.shape)
          throw Damage("its parts do not belong together");
        const bool is_new = blocks.insert(shard.block()).second;
        bytes += is_new ? shard.bytes() : 0;
        return !is_new;
      });
      if (bytes != whole.bytes()) throw Damage(concat("its shards of '", name, "' leave a gap"));
    }
    sources_.push_back(std::move(sources));
  }
}

void Reader::assemble(size_t number, std::span<std::byte> to) const {
  const Entry& whole = entries_[number];
  const Block all{std::vector<int64_t>(whole.shape.size()), whole.shape};
  const size_t element = kElementBytes[whole.element];
  for (const Source source : sources_[number]) {
    const FileReader& file = files_[source.file];
    const Entry& entry = file.entries()[source.entry];
    if (entry.bytes() == 0) continue;
    naming_part(file.part().value_or(PartId()), [&] {
      const auto start = whole.scope == Scope::kShard ? start_if_contiguous(entry.block(), all) : 0;
      if (start) return file.read(source.entry, to.subspan(*start * element, entry.bytes()));
      std::vector<std::byte> shard(entry.bytes());
      file.read(source.entry, shard);
      copy_overlap(to.data(), all, shard.data(), entry.block(), element);
    });
    if (whole.scope != Scope::kShard) return;
  }
}

void Reader::read_all(const Place& place) const {
  if (!part()) return files_[0].read_all(place);
  for (size_t number = 0; number < entries_.size(); ++number) {
    if (const std::span<std::byte> memory = place(number); !memory.empty()) assemble(number, memory);
  }
}

void Reader::verify() const {
  for (const FileReader& file : files_)
    file.part() ? naming_part(file.part().value_or(PartId()), [&] { file.verify(); }) : file.verify();
}

void Reader::keep_open() {
  if (std::cmp_greater(files_.size(), ::sysconf(_SC_OPEN_MAX) / 2)) return;
  for (FileReader& file : files_) file.keep_open();
}

std::string Reader::read(size_t number) const {
  std::string bytes(entries_[number].bytes(), '\0');
  const auto to = std::as_writable_bytes(std::span(bytes));
  part() ? assemble(number, to) : files_[0].read(number, to);
  return bytes;
}

}  // namespace roundel::checkpoint
