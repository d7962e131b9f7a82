#include "launcher/hosts/host_list.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <array>

#include "launcher/hosts/host_entry.h"
#include "launcher/hosts/host_tally.h"
#include "launcher/text/text_file.h"
#include "launcher/text/values.h"

namespace roundel::launcher {

std::vector<Host> parse_host_list(std::string_view list, Notes& notes) {
  const std::string text = plain_text("-H", list);
  HostTally tally(notes);
  try {
    std::vector<std::string_view> items = split_outside_brackets(trim(text), ',');
    if (items.size() > 1 && items.back().empty()) items.pop_back();
    for (const std::string_view item : items) {
      const std::vector<std::string> words = entry_words(item);
      if (words.empty()) refuse("an item has no host name; write the list like gpu1:2,gpu2:2");
      for (const std::string& word : words) {
        if (word.find('=') != std::string::npos) {
          refuse(in_quotes(word), " belongs in a --hostfile; here, write name:slots");
        }
        tally.add(parse_host_entry({word}, item), "-H");
      }
    }
  } catch (const Failure& failure) {
    refuse("-H: ", failure.what());
  }
  return tally.hosts();
}

std::string own_host_name() {
  std::array<char, kMaxNameBytes + 1> name{};
  ::gethostname(name.data(), kMaxNameBytes);
  return name.data();
}

bool is_local(const std::string& name) {
  if (in_addr address{}; ::inet_pton(AF_INET, name.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  const std::string listed = lowered(name);
  if (listed == "localhost" || listed == "::1" || listed == "localhost.localdomain") return true;
  const std::string own = lowered(own_host_name());
  return listed == own || listed == own.substr(0, own.find('.'));
}

}  // namespace roundel::launcher
