#include "launcher/checkpoints/safetensors.h"

#include <fcntl.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "control/descriptors.h"

namespace roundel::launcher {
namespace {

std::string header_for(const Contents& contents) {
  nlohmann::json header;
  header["__metadata__"] = contents.scalars;
  // Hugging Face's loaders ask for it.
  header["__metadata__"]["format"] = "pt";
  size_t end = 0;
  for (const NamedTensor& tensor : contents.tensors) {
    size_t bytes = tensor.element_bytes;
    for (const int64_t length : tensor.shape) bytes *= length;
    if (header.contains(tensor.name))
      refuse("two tensors would have the name ", tensor.name,
             "; export one attribute at a time, with --only");
    header[tensor.name] = {
        {"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {end, end + bytes}}};
    end += bytes;
  }
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const uint64_t length = (text.size() + 7) / 8 * 8;
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace

void write_safetensors(const std::string& path, Contents contents) {
  // The format allows no padding, so this is what keeps each tensor aligned.
  std::ranges::stable_sort(contents.tensors, std::greater(), &NamedTensor::element_bytes);
  const std::string header = header_for(contents);
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file && errno == EEXIST) refuse(path, " exists already; remove it, or name another file");
  if (!file) throw_errno("write " + path);
  const auto append = [&](const std::string& bytes) {
    if (const int error = write_all(file.get(), bytes)) throw_errno("write " + path, error);
  };
  try {
    append(header);
    for (const NamedTensor& tensor : contents.tensors) append(tensor.read());
    if (::fsync(file.get()) != 0) throw_errno("write " + path);
  } catch (const std::exception&) {
    ::unlink(path.c_str());
    throw;
  }
}

}  // namespace roundel::launcher
