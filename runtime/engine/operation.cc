#include "runtime/engine/operation.h"

#include "runtime/support/printable.h"

namespace roundel::runtime {

std::string Operation::transfer_title() const {
  const std::string& group = envelope.group->name;
  return concat(
      kind() == Kind::kSend ? "send to " : "receive from ",
      envelope.peer == Envelope::kAnySource ? "any rank" : concat("rank ", envelope.peer),
      envelope.tag == Envelope::kStateTag ? " for the state's copy" : concat(" with tag ", envelope.tag),
      group.empty() ? "" : " in group " + in_quotes(group));
}

bool Operation::set_callback(const Callback& given) {
  if (finished.load()) return false;
  if (callback) refuse("this request has a callback already");
  callback = given;
  return true;
}

}  // namespace roundel::runtime
