// Stands in for libFuzzer's main: gives the target each file of a folder once.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

#include "target.h"

int main(int argc, char** argv) {
  roundel::require(argc == 2, "the one argument is a folder of inputs");
  size_t inputs = 0;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(argv[1], error)) {
    std::cerr << entry.path().string() << '\n';
    std::ifstream file(entry.path(), std::ios::binary);
    roundel::require(file.is_open(), "each input can be read");
    const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
    ++inputs;
  }
  roundel::require(inputs != 0, "the folder holds inputs");
}
