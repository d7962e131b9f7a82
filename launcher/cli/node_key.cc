#include "launcher/cli/node_key.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "control/secret.h"
#include "launcher/agents/connect/route.h"
#include "launcher/cli/daemon_flags.h"
#include "launcher/text/text_file.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr const char* kKeyInHome = ".config/roundel/key";
constexpr const char* kOtherKeySources =
    "make a key with `roundel keygen FILE`, and give it to every node with --key FILE or ROUNDEL_KEY_FILE";

/// Nodes that share a home come here together, so the file appears whole, and one of them wins. Returns
/// whether this one has.
bool make_key_file(const std::filesystem::path& path) try {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) throw_errno(concat("make the folder ", in_quotes(path.parent_path().native())), error.value());
  const std::string draft = concat(path.native(), '.', random_hex(8));
  write_new_key(draft);
  const int outcome = ::link(draft.c_str(), path.c_str()) == 0 ? 0 : errno;
  ::unlink(draft.c_str());
  if (outcome != 0 && outcome != EEXIST) throw_errno("make " + in_quotes(path.native()), outcome);
  return outcome == 0;
} catch (const Failure& failure) {
  refuse(failure.what(), "; ", kOtherKeySources);
}

}  // namespace

NodeKey find_node_key(Arguments& arguments, const std::string& default_path, const std::string& master,
                      Notes& notes) {
  const std::string contents = variable("ROUNDEL_KEY");
  ::unsetenv("ROUNDEL_KEY");
  arguments.fall_back_on_variable("--key", "ROUNDEL_KEY_FILE");
  if (const Given* given = arguments.find("--key")) {
    if (default_path.empty()) note_if_readable_by_all(given->value, notes);
    return {read_key(arguments.text("--key")),
            concat("copy the master's key file to ", in_quotes(given->value), " on this node")};
  }
  if (!contents.empty()) {
    if (contents.find("-----BEGIN") == std::string::npos) {
      refuse(
          "ROUNDEL_KEY holds no key; give it the contents of a file from `roundel keygen`, as in "
          "ROUNDEL_KEY=\"$(cat FILE)\", or name the file in ROUNDEL_KEY_FILE");
    }
    return {Key::parse("in ROUNDEL_KEY", plain_text("ROUNDEL_KEY", contents)),
            "give ROUNDEL_KEY the contents of the master's key file"};
  }
  if (!default_path.empty()) {
    if (::access(default_path.c_str(), F_OK) != 0) {
      refuse("there is no key at ", default_path,
             "; mount there a Secret that holds a file from `roundel keygen`, or use --key");
    }
    return {read_key(default_path), ""};
  }
  const std::string home = variable("HOME");
  if (home.empty()) refuse("the nodes need a key, and there is no HOME to keep it in; ", kOtherKeySources);
  const std::string path = concat(home, '/', kKeyInHome);
  if (::access(path.c_str(), F_OK) != 0 && make_key_file(path)) {
    notes.push_back(concat("made the key ", in_quotes(path),
                           ". Every node needs the same one, so copy it to ~/", kKeyInHome,
                           " on each that does not share this home"));
  }
  note_if_readable_by_all(path, notes);
  const std::string host = master.find(':') == std::string::npos ? master : concat('[', master, ']');
  return {read_key(path), concat("copy the master's to this node, as with `scp ", host, ':', kKeyInHome, ' ',
                                 shell_quote(path), "`, or give every node one key in ROUNDEL_KEY")};
}

}  // namespace roundel::launcher
