// What an H100 with driver 580 answered about arrays. It knows nothing of the library's own table.
#pragma once
#include "recorded/recorded_text.hpp"

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

namespace recorded {

inline std::vector<std::string> split(const std::string &text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);)
    parts.push_back(part);
  return parts;
}

// Without the heading.
inline std::vector<std::vector<std::string>> rows_of(const char *table) {
  std::vector<std::vector<std::string>> rows;
  for (const std::string &line : split(table, '\n'))
    rows.push_back(split(line, '\t'));
  rows.erase(rows.begin());
  return rows;
}

struct Plane {
  unsigned x_step, y_step; // texels of the whole array to one of the plane
  unsigned format, channels;
};

struct Cell {
  std::vector<uint8_t> stored;
  std::vector<float> texels; // four floats each, row by row
};

struct Format {
  std::string name;
  unsigned number = 0, flags = 0;
  std::vector<std::string> channels, shapes, texture_flags;
  unsigned block_edge = 1;
  unsigned cell_bytes = 0; // of a texel or block, with the first count of channels; 0 if it refuses copies
  std::vector<Plane> planes;
  std::vector<Cell> samples;

  bool takes_channels(unsigned count) const { return std::ranges::count(channels, std::to_string(count)) != 0; }
  bool takes_shape(const std::string &shape) const { return std::ranges::count(shapes, shape) != 0; }
  bool takes_texture_flag(const std::string &flag) const { return std::ranges::count(texture_flags, flag) != 0; }
  unsigned bytes_with(unsigned count) const { return cell_bytes * count / std::stoul(channels.front()); }
};

inline Format parse_format(std::vector<std::string> row) {
  constexpr unsigned width = 64, height = 32; // of the array whose extents were recorded
  row.resize(9);
  const auto number = [](const std::string &text) { return static_cast<unsigned>(std::stoul(text, nullptr, 0)); };
  Format format{row[0], number(row[1]), number(row[2]), split(row[3], ' '), split(row[4], ' '), split(row[8], ' ')};
  if (const std::vector<std::string> extent = split(row[5], 'x'); number(extent[1]) != 0) {
    format.block_edge = height / number(extent[1]);
    format.cell_bytes = number(extent[0]) * format.block_edge / width;
  }
  for (const std::string &plane : split(row[7], '[')) {
    if (plane.empty())
      continue;
    const std::vector<std::string> extent = split(plane, 'x'), values = split(plane, '=');
    format.planes.push_back(
        {width / number(extent[0]), height / number(extent[1]), number(values[1]), number(values[2])});
  }
  return format;
}

inline Cell parse_cell(const std::vector<std::string> &row) {
  Cell cell;
  for (size_t i = 0; i < row[1].size(); i += 2)
    cell.stored.push_back(static_cast<uint8_t>(std::stoul(row[1].substr(i, 2), nullptr, 16)));
  std::istringstream numbers(row[2]);
  for (float value = 0; numbers >> value;)
    cell.texels.push_back(value);
  return cell;
}

inline const std::vector<Format> &formats() {
  static const std::vector<Format> all = [] {
    std::vector<Format> read;
    for (const auto &row : rows_of(arrays_text))
      read.push_back(parse_format(row));
    for (const auto &row : rows_of(texels_text))
      std::ranges::find(read, row[0], &Format::name)->samples.push_back(parse_cell(row));
    return read;
  }();
  return all;
}

// NULL if there is none.
inline const Format *find_format(unsigned number) {
  const auto found = std::ranges::find(formats(), number, &Format::number);
  return found == formats().end() ? nullptr : &*found;
}

} // namespace recorded
