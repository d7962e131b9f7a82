#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include <catch2/catch.hpp>

namespace roundel::agent {

/// A temporary folder, to stand in for /proc or /sys.
struct Files {
  Files() : root(std::filesystem::temp_directory_path() / "roundel-XXXXXX") {
    REQUIRE(::mkdtemp(root.data()));
  }
  ~Files() {
    std::error_code ignored;
    std::filesystem::remove_all(root, ignored);
  }

  void put(const std::string& name, const std::string& contents) const {
    const std::filesystem::path path = root + '/' + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << contents;
  }

  std::string root;
};

}  // namespace roundel::agent
