#include "dataset.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace fashion {
namespace {

[[noreturn]] void refuse(const std::filesystem::path& path, const std::string& fault) {
  throw std::runtime_error(
      path.string() + ": " + fault +
      "\n  Install Debian's dataset-fashion-mnist, or run 'examples/fetch_fashion_mnist FOLDER' and name "
      "that folder with --data.");
}

/// A gzipped IDX file: big-endian 32-bit words for the type and each dimension, then the values.
class IdxFile {
 public:
  explicit IdxFile(std::filesystem::path path) : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb")) {
    if (!file_) refuse(path_, std::strerror(errno));
  }

  /// All values, given the dimensions of one item.
  std::vector<uint8_t> read_items(const std::vector<size_t>& item_shape) {
    constexpr size_t kUnsignedBytes = 0x800;
    if (read_word() != kUnsignedBytes + 1 + item_shape.size())
      refuse(path_, "not the expected kind of IDX file");
    size_t bytes = read_word();
    if (bytes == 0) refuse(path_, "holds no samples");
    for (const size_t side : item_shape) {
      if (read_word() != side) refuse(path_, "the images are not 28 by 28 pixels");
      bytes *= side;
    }

    // In pieces, so that a damaged header cannot ask for terabytes.
    constexpr size_t kPieceBytes = size_t{64} << 20;
    std::vector<uint8_t> values;
    while (values.size() < bytes) {
      const size_t piece = std::min(kPieceBytes, bytes - values.size());
      values.resize(values.size() + piece);
      read(std::span(values).last(piece));
    }
    // zlib verifies the checksum only on reaching the end.
    if (gzgetc(file_.get()) != -1) refuse(path_, "damaged: longer than its header says");
    check_stream();
    return values;
  }

 private:
  size_t read_word() {
    std::array<uint8_t, 4> bytes{};
    read(bytes);
    size_t word = 0;
    for (const uint8_t byte : bytes) word = word << 8 | byte;
    return word;
  }

  void read(std::span<uint8_t> bytes) {
    const size_t received = gzfread(bytes.data(), 1, bytes.size(), file_.get());
    check_stream();
    if (received < bytes.size()) refuse(path_, "damaged: it ends too early");
  }

  void check_stream() {
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) refuse(path_, std::strerror(errno));
    if (status == Z_BUF_ERROR) refuse(path_, "damaged: it ends too early");
    if (status != Z_OK) refuse(path_, "damaged: it cannot be decompressed");
  }

  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, Close> file_;
};

}  // namespace

Dataset::Dataset(const std::filesystem::path& folder, const std::string& part)
    : pixels_(IdxFile(folder / (part + "-images-idx3-ubyte.gz")).read_items({kImageSide, kImageSide})) {
  const std::filesystem::path labels_path = folder / (part + "-labels-idx1-ubyte.gz");
  const std::vector<uint8_t> labels = IdxFile(labels_path).read_items({});
  const size_t images = pixels_.size() / kPixels;
  if (labels.size() != images) {
    refuse(labels_path, std::to_string(labels.size()) + " labels for " + std::to_string(images) + " images");
  }
  for (size_t i = 0; i < images; ++i) {
    if (labels[i] >= kClasses)
      refuse(labels_path, "label " + std::to_string(labels[i]) + " is not from 0 to 9");
    samples_.push_back({std::span(pixels_).subspan(i * kPixels).first<kPixels>(), labels[i]});
  }
}

}  // namespace fashion
