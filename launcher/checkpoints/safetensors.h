#pragma once

#include "launcher/checkpoints/contents.h"

namespace roundel::launcher {

/// Makes a new file, with the scalars as its metadata. Throws Failure, and then leaves no file.
void write_safetensors(const std::string& path, Contents contents);

}  // namespace roundel::launcher
