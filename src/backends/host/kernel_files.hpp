// Reads the small text files of /proc and /sys.
#pragma once
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace dlf::host {

// Empty if it cannot be read.
inline std::string read_file(const std::string &path) {
  const std::unique_ptr<FILE, int (*)(FILE *)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string content;
  std::array<char, 1024> block{};
  while (file && !std::feof(file.get()) && !std::ferror(file.get()))
    content.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  return content;
}

// 0 for "max", and for anything else that starts with no number.
inline int64_t leading_number(std::string_view text) {
  int64_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

} // namespace dlf::host
