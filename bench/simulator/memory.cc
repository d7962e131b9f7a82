#include "bench/simulator/memory.h"

#include "common/concat.h"

namespace roundel::simulator {

using collectives::Slice;

void Memory::require_free(Slice bytes, const Access& access, bool writes) const {
  if (bytes.first > bytes_ || bytes.count > bytes_ - bytes.first)
    throw Fault(concat("it goes beyond a buffer of ", bytes_, " bytes, to ", bytes.end()));
  transfers_.for_each(bytes, [&](Slice, const Transfers& each) {
    if (each.receive > access.turn) throw Fault("it uses memory that an unfinished receive writes");
    if (writes && each.send > access.turn) throw Fault("it writes memory that an unfinished send reads");
  });
  if (!is_shared_) return;
  users_.for_each(bytes, [&](Slice, const Users& each) {
    for (const User* user : {&each.writer, &each.reader, &each.second}) {
      if ((writes || user == &each.writer) && user->races_with(access))
        throw Fault(concat("it races with member ", user->member, " in shared memory"));
    }
  });
}

void Memory::note_read(Slice bytes, const Access& access) {
  require_free(bytes, access, false);
  values_.for_each(bytes, [](Slice, const Value& value) {
    if (value.terms == 0) throw Fault("it reads undefined memory");
  });
  if (access.until != 0)
    transfers_.update(bytes, [&](Transfers& each) { each.send = std::max(each.send, access.until); });
  if (!is_shared_) return;
  users_.update(bytes, [&](Users& each) {
    User user{access.member, access.barriers_come};
    if (user.barriers_come > each.reader.barriers_come) std::swap(user, each.reader);
    if (user.member != each.reader.member && user.barriers_come > each.second.barriers_come)
      each.second = user;
  });
}

void Memory::note_write(Slice bytes, const Access& access) {
  require_free(bytes, access, true);
  if (access.until != 0) transfers_.assign(bytes, {0, access.until});
  if (is_shared_) users_.assign(bytes, {{access.member, access.barriers_come}, {}, {}});
}

void Memory::clear() {
  values_.clear();
  transfers_.clear();
  users_.clear();
}

}  // namespace roundel::simulator
