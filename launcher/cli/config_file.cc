#include "launcher/cli/config_file.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "launcher/cli/horovod_settings.h"
#include "launcher/text/text_file.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

// Aliases are never expanded, apart from "<<" merges. Those may form cycles, or double at every level.
constexpr size_t kMaxMerges = 100;
constexpr size_t kMaxNotes = 10;
constexpr int kMaxEmptyDocuments = 10;

struct Entry {
  YAML::Node value;
  int line = 0;
};

using Entries = std::map<std::string, Entry>;

/// Finds the first scalar of the documents that it is shown.
struct ScalarSpotter : YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;

  void OnScalar(Mark mark, Text, YAML::anchor_t, Text) override {
    if (line == 0) line = mark.line + 1;
  }
  void OnDocumentStart(Mark) override {}
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

  int line = 0;
};

/// YAML::Load drops whatever follows the first document, and YAML::LoadAll never returns on some input.
void check_one_document(std::string_view name, const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  ScalarSpotter spotter;
  parser.HandleNextDocument(spotter);
  spotter.line = 0;
  for (int tries = 0; tries < kMaxEmptyDocuments && spotter.line == 0; ++tries)
    parser.HandleNextDocument(spotter);
  if (spotter.line == 0) return;
  refuse(name, ':', spotter.line,
         ": this begins a second YAML document; remove any '---' above it, and line up the sections");
}

YAML::Node load(std::string_view name, std::string text) {
  // yaml-cpp overlooks a quote that is never closed if a line end follows.
  text.erase(text.find_last_not_of(kBlanks) + 1);
  try {
    check_one_document(name, text);
    return YAML::Load(text);
  } catch (const YAML::DeepRecursion& error) {
    refuse(name, ':', error.mark.line + 1, ": this is nested too deeply; settings are only two levels deep");
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
      refuse(name, ':', error.mark.line + 1,
             ": the file ends inside quotes; close them, on this line or above");
    }
    const std::vector<std::string_view> lines = fields_of(text, '\n');
    const size_t index = std::min<size_t>(error.mark.line, lines.size() - 1);
    const std::string_view line = lines[index];
    if (line.find('\t') < line.find_first_not_of(kBlanks)) {
      refuse(name, ':', index + 1, ": YAML cannot be indented with tabs; use spaces");
    }
    refuse(name, ':', index + 1, ": this is not YAML (", one_line(error.msg), " at ", in_quotes(trim(line)),
           "); write \"key: value\", and line up the keys of a section");
  }
}

class ConfigReader {
 public:
  ConfigReader(std::string_view name, Arguments& arguments, Notes& notes)
      : name_(name), arguments_(arguments), notes_(notes) {
    for (const HorovodSetting& setting : horovod_settings()) {
      if (!setting.config_key.empty()) flag_keys_.emplace(setting.config_key, setting.flag.setting());
    }
  }

  /// `path` is empty for the whole file, or the name of a section.
  void read(const std::string& path, const Entry& section) {
    if (section.value.IsNull()) return;
    if (!section.value.IsMap()) {
      refuse(place(section), path.empty() ? "the file" : path,
             " must hold \"key: value\" lines, with a space after each colon");
    }
    for (const auto& [key, entry] : entries_of(section.value)) {
      const std::string full = path.empty() ? key : concat(path, '.', key);
      if (const auto known = flag_keys_.find(full); known != flag_keys_.end()) {
        take(full, known->second, entry);
      } else if (path.empty() && is_section(key)) {
        read(key, entry);
      } else if (entry.value.IsNull() && key.find(':') != std::string::npos) {
        refuse(place(entry), in_quotes(key), " needs a space after its colon");
      } else {
        note(concat(place(entry), "ignoring the unknown key ", in_quotes(full), suggestion(path, key)));
      }
    }
  }

 private:
  [[nodiscard]] std::string place(const Entry& entry) const { return concat(name_, ':', entry.line, ": "); }

  [[nodiscard]] bool is_section(const std::string& key) const {
    const std::string prefix = key + '.';
    const auto first = flag_keys_.lower_bound(prefix);
    return first != flag_keys_.end() && first->first.starts_with(prefix);
  }

  void note(std::string text) {
    if (++noted_ <= kMaxNotes) notes_.push_back(std::move(text));
  }

  Entries entries_of(const YAML::Node& map) {
    Entries entries;
    std::vector<YAML::Node> merged;
    for (const auto& pair : map) {
      const Entry entry{pair.second, pair.first.Mark().line + 1};
      const std::string& key = pair.first.Scalar();
      if (key != "<<") {
        // Assigning to a Node would write through it, into whatever it is an alias of.
        if (entries.erase(key) != 0)
          note(concat(place(entry), in_quotes(key), " is repeated; the last counts"));
        entries.emplace(key, entry);
      } else if (entry.value.IsSequence()) {
        for (const auto& item : entry.value) merged.push_back(item);
      } else {
        merged.push_back(entry.value);
      }
    }
    for (const YAML::Node& other : merged) {
      const std::string where = place({other, map.Mark().line + 1});
      if (!other.IsMap()) refuse(where, "'<<' needs the alias of a section, as in \"<<: *defaults\"");
      if (++merges_ > kMaxMerges)
        refuse(where, "there are more than the limit of ", kMaxMerges, " '<<' merges");
      entries.merge(entries_of(other));
    }
    return entries;
  }

  void take(const std::string& key, std::string_view flag_key, const Entry& entry) {
    if (entry.value.IsNull()) return;
    const std::string origin = place(entry) + key;
    if (!entry.value.IsScalar()) refuse(origin, " must have one value, on its own line after the colon");
    if (entry.value.Scalar().find('\0') != std::string::npos) refuse(origin, " has a zero byte; remove it");
    arguments_.fall_back(flag_key, {entry.value.Scalar(), origin});
  }

  [[nodiscard]] std::string suggestion(const std::string& path, const std::string& key) const {
    std::vector<std::string_view> siblings;
    std::vector<std::string_view> homes;
    for (const auto& [known, flag_key] : flag_keys_) {
      const std::vector<std::string_view> parts = fields_of(known, '.');
      if (parts.size() == 2 && parts[1] == key) homes.push_back(parts[0]);
      if (path.empty() || parts[0] == path) siblings.push_back(path.empty() ? parts[0] : parts.back());
    }
    if (!homes.empty()) return concat("; indent it under ", enumerate(homes, "or"));
    const std::string_view meant = likely_meant(key, siblings);
    return meant.empty() ? "" : concat("; did you mean ", meant, '?');
  }

  std::string_view name_;
  Arguments& arguments_;
  Notes& notes_;
  std::map<std::string_view, std::string_view> flag_keys_{
      {"elastic.spares", "--spares"}};  ///< By config key.
  size_t merges_ = 0;
  size_t noted_ = 0;
};

}  // namespace

void apply_config(std::string_view name, std::string_view bytes, Arguments& arguments, Notes& notes) {
  const YAML::Node root = load(name, plain_text(name, bytes));
  if (root.IsNull()) notes.push_back(concat(name, " has no settings in it"));
  ConfigReader(name, arguments, notes).read("", {root, 1});
}

}  // namespace roundel::launcher
