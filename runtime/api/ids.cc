// The C functions for IDs that the agents relay.
#include <cstring>

#include "runtime/api/handles.h"
#include "runtime/support/printable.h"

namespace api = roundel::runtime::api;
using roundel::refuse;
using roundel::runtime::in_quotes;
using roundel::runtime::printable;

namespace {

std::string read_key(const char* given) {
  std::string key(given, ::strnlen(&api::required(given, "key"), ROUNDEL_MAX_ID_KEY_BYTES + 1));
  if (key.empty() || printable(key, ROUNDEL_MAX_ID_KEY_BYTES) != key) {
    refuse("the ID key ", in_quotes(key), " must be 1 to ", int{ROUNDEL_MAX_ID_KEY_BYTES},
           " bytes of printable UTF-8");
  }
  return key;
}

}  // namespace

roundel_status roundel_id_publish(roundel_context* context, const char* key, const void* value,
                                  size_t bytes) {
  return api::guarded([&] {
    if (bytes > ROUNDEL_MAX_ID_BYTES)
      refuse("the ID has ", bytes, " bytes; broadcast what is longer than ", int{ROUNDEL_MAX_ID_BYTES});
    const char* text = bytes == 0 ? "" : &api::required(static_cast<const char*>(value), "value");
    api::usable(context).publish_id(read_key(key), {text, bytes});
  });
}

roundel_status roundel_id_fetch(roundel_context* context, const char* key, void* value, size_t* bytes) {
  return api::guarded([&] {
    const size_t room = api::required(bytes, "bytes");
    if (room != 0) api::required(static_cast<char*>(value), "value");
    const std::string id = api::usable(context).fetch_id(read_key(key));
    *bytes = id.size();
    if (id.size() > room) refuse("the ID has ", id.size(), " bytes, but there is room for ", room);
    id.copy(static_cast<char*>(value), room);
  });
}
