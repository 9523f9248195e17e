#include "workloads.hpp"

#include "../plugin/device.hpp"
#include "embedded.hpp"

#include <fnmatch.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <set>
#include <sstream>

namespace dlf::tool {

using nlohmann::json;

NLOHMANN_JSON_SERIALIZE_ENUM(Call, {{Call::copy, "copy"},
                                    {Call::clone, "clone"},
                                    {Call::batch, "batch"},
                                    {Call::prepared, "prepared"},
                                    {Call::indexed, "indexed"},
                                    {Call::gather, "gather"},
                                    {Call::array, "array"},
                                    {Call::partition, "partition"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Target, of, ratio, over_us, p99_us, growth, share)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Side, shape, stored, rows, steps, index_axis)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Case, from, to, axes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Workload, name, from, to, dtype, to_dtype, bits, family, call,
                                                  factor_axis, bias, peers, against_driver, from_c, first, target,
                                                  second_target, floor, median, cases, unsampled)

namespace {

struct Layout {
  Shape shape;
  std::vector<int32_t> axes;
};

// The standard fixes what the engine gives, but not what its distributions and shuffle make of it.
template <class T> std::vector<T> shuffled(size_t count, std::mt19937 &random) {
  std::vector<T> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (size_t left = count; left > 1; --left)
    std::swap(order[left - 1], order[random() % left]);
  return order;
}

std::vector<Layout> permutations() {
  std::vector<Layout> layouts;
  std::istringstream lines(permutations_text);
  for (std::string line; std::getline(lines, line);)
    if (size_t tab = line.find('\t'); !line.starts_with('#'))
      layouts.push_back({json::parse('[' + line.substr(0, tab) + ']'), json::parse('[' + line.substr(tab) + ']')});
  return layouts;
}

// Each axis takes a random share of the size's logarithm, so that extents from 2 to millions all occur.
std::vector<Layout> odd_shapes(std::mt19937 &random) {
  constexpr int count = 40;
  constexpr double elements = 50e6;
  std::vector<Layout> layouts(count);
  for (int i = 0; i < count; ++i) {
    auto &[shape, axes] = layouts[i];
    std::vector<double> shares(2 + i % 5);
    std::ranges::generate(shares, [&] { return 1 + random() % 1000; });
    // The largest goes last, where it makes up for the others' rounding.
    std::ranges::sort(shares);
    double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    Shape extents;
    for (size_t axis = 0; axis + 1 < shares.size(); ++axis)
      extents.push_back(std::max<int64_t>(2, std::llround(std::pow(elements, shares[axis] / total))));
    extents.push_back(std::llround(elements / static_cast<double>(product(extents))));
    for (size_t axis : shuffled<size_t>(extents.size(), random))
      shape.push_back(extents[axis]);
    while (std::ranges::is_sorted(axes))
      axes = shuffled<int32_t>(shape.size(), random);
  }
  return layouts;
}

// Flat, or with `axes` as nearly square as halving allows.
Layout of_size(int64_t count, const json &row) {
  if (!row.contains("axes"))
    return {{count}};
  const int64_t rows = int64_t{1} << (std::bit_width(static_cast<uint64_t>(count)) - 1) / 2;
  return {{rows, count / rows}, row.at("axes")};
}

// Halves the longest axis until there are at most `count` elements.
void shrink(Shape &shape, int64_t count) {
  while (product(shape) > count) {
    int64_t &longest = *std::ranges::max_element(shape);
    longest = (longest + 1) / 2;
  }
}

// The row's shape with about `count` elements. The axes that `grows` lists share the change evenly.
Layout resized(const json &row, int64_t count) {
  Shape shape = row.at("shape");
  const std::vector<size_t> grows = row.value("grows", std::vector<size_t>{0});
  const double factor = static_cast<double>(count) / static_cast<double>(product(shape));
  for (const size_t axis : grows) {
    const double share = std::pow(factor, 1 / static_cast<double>(grows.size()));
    shape[axis] = std::max<int64_t>(1, std::llround(static_cast<double>(shape[axis]) * share));
  }
  shrink(shape, count + count / 2);
  return {shape, row.value("axes", json::array())};
}

std::vector<Layout> layouts_of(const json &row, const Settings &settings, std::mt19937 &random) {
  constexpr int64_t mebibyte = (1 << 20) / sizeof(float);
  std::string family = row.value("cases", "");
  std::vector<Layout> layouts;
  if (family == "sizes") {
    for (int64_t count = 16; count <= std::max<int64_t>(16, 1024 * mebibyte / settings.shrink); count *= 2)
      layouts.push_back(of_size(count, row));
    return layouts;
  }
  if (family == "sweep") {
    const int64_t bits = std::max(dtype_named(row.value("dtype", "float32")).bits,
                                  dtype_named(row.value("to_dtype", row.value("dtype", "float32"))).bits);
    constexpr int64_t least_bytes = 4 << 10, most_bytes = 1 << 30;
    for (int64_t bytes = least_bytes; bytes <= std::max(least_bytes, most_bytes / settings.shrink); bytes *= 4)
      layouts.push_back(resized(row, bytes * 8 / bits));
    return layouts;
  }
  if (row.contains("elements"))
    layouts.push_back(resized(row, row.at("elements")));
  else if (family == "permutations")
    layouts = permutations();
  else if (family == "odd")
    layouts = odd_shapes(random);
  else if (family == "growth")
    layouts = {of_size(100 * mebibyte, row), of_size(1024 * mebibyte, row)};
  else
    layouts.push_back({row.at("shape"), row.value("axes", json::array())});
  constexpr int64_t smallest = 1024;
  for (auto &[shape, axes] : layouts)
    shrink(shape, std::max(product(shape) / settings.shrink, smallest));
  return layouts;
}

Side side_of(const json &row, const std::string &name, const Shape &shape, std::mt19937 &random) {
  Side side{shape, shape};
  side.steps = row.value(name + "_steps", Shape(shape.size(), 1));
  for (size_t axis = 0; axis < shape.size(); ++axis)
    side.stored[axis] = std::max<int64_t>(1, shape[axis] * std::abs(side.steps[axis]));
  side.stored.back() = side.stored.back() * row.value(name + "_pitch", 1) + row.value(name + "_pad", 0);
  if (row.contains(name + "_pool")) {
    side.stored.front() *= row.at(name + "_pool").get<int>();
    side.rows = shuffled<int64_t>(side.stored.front(), random);
    side.rows.resize(shape.front());
  }
  side.index_axis = row.value("index_axis", 0);
  if (row.contains(name + "_table")) {
    const int64_t slices = side.stored[side.index_axis] = row.at(name + "_table");
    side.rows.resize(shape[side.index_axis]);
    std::ranges::generate(side.rows, [&] { return static_cast<int64_t>(random()) % slices; });
  }
  return side;
}

template <class T> std::optional<T> optional_field(const json &row, const char *name) {
  return row.contains(name) ? std::optional(row.at(name).get<T>()) : std::nullopt;
}

// Evenly spaced, with the first and the last, so that a sweep keeps its range.
std::vector<Case> sampled(std::vector<Case> cases, size_t most) {
  if (most == 0 || cases.size() <= most)
    return cases;
  std::vector<Case> kept;
  kept.reserve(most);
  for (size_t i = 0; i < most; ++i)
    kept.push_back(std::move(cases[i * (cases.size() - 1) / (most - 1)]));
  return kept;
}

Workload workload_of(const json &row, const Settings &settings) {
  std::string dtype = row.value("dtype", "float32");
  Workload workload{.name = row.at("name"),
                    .from = row.at("from"),
                    .to = row.at("to"),
                    .dtype = dtype,
                    .to_dtype = row.value("to_dtype", dtype),
                    .family = row.value("cases", ""),
                    .plugin = row.contains("plugin") ? plugin_at(row.at("plugin")).table : nullptr,
                    .call = row.value("call", Call::copy),
                    .factor_axis = optional_field<int>(row, "factor_axis"),
                    .mx_block = row.value("mx_block", 0),
                    .bias = row.value("bias", false),
                    .against_driver = row.value("limit", "") == "driver",
                    .from_c = row.value("from_c", false),
                    .peers = row.value("peers", !row.contains("plugin")),
                    .first = row.value("first", false),
                    .bits = dtype_named(dtype).bits,
                    .callers = row.value("callers", 1),
                    .sm_count = row.value("sm_count", 0U),
                    .target = optional_field<Target>(row, "target"),
                    .second_target = optional_field<Target>(row, "second_target"),
                    .floor = optional_field<Target>(row, "floor"),
                    .median = optional_field<Target>(row, "median")};
  std::mt19937 random(settings.seed);
  for (auto &[shape, axes] : layouts_of(row, settings, random)) {
    if (axes.empty()) {
      axes.resize(shape.size());
      std::iota(axes.begin(), axes.end(), 0);
    }
    Shape turned;
    for (int32_t axis : axes)
      turned.push_back(shape[axis]);
    workload.cases.push_back({side_of(row, "from", shape, random), side_of(row, "to", turned, random), axes});
  }
  workload.unsampled = workload.cases.size();
  workload.cases = sampled(std::move(workload.cases), settings.sample);
  return workload;
}

// A row of the group "kind" stands for one in each of the folders that the rows with "for_each_kind" describe.
json with_kinds(const json &rows) {
  json all = json::array();
  const auto is_kind = [](const json &row) { return row.at("name").get<std::string>().starts_with("kind/"); };
  for (const json &row : rows) {
    if (!row.contains("for_each_kind") && !is_kind(row))
      all.push_back(row);
    for (json kind : row.contains("for_each_kind") ? rows : json::array())
      if (is_kind(kind)) {
        const std::string name = kind.at("name");
        kind.update(row);
        kind["name"] = row.at("name").get<std::string>() + name.substr(name.find('/'));
        all.push_back(kind);
      }
  }
  return all;
}

json with_twins(const json &rows) {
  json all = json::array();
  for (const json &row : rows)
    if (!row.contains("twins"))
      all.push_back(row);
  for (const auto &[group, memory, length] : {std::tuple{"host/", "cpu", 1}, {"gpu/", "cuda", 8}})
    for (json row : rows)
      if (row.contains("twins")) {
        row.update({{"name", group + row.at("name").get<std::string>()}, {"from", memory}, {"to", memory}});
        if (row.contains("shape")) {
          json &longest = *std::ranges::max_element(row.at("shape").get_ref<json::array_t &>());
          // An odd extent stays odd.
          longest = longest.get<int64_t>() * length + longest.get<int64_t>() % 2 * (length - 1);
        }
        all.push_back(row);
      }
  return all;
}

// A row of the group "plugin" stands for one on each plugin that is installed.
json with_plugins(const json &rows) {
  json all = json::array();
  for (const json &row : rows)
    if (!row.at("name").get<std::string>().starts_with("plugin/"))
      all.push_back(row);
  std::set<std::string> seen;
  std::vector<dlf_plugin_info> plugins = find_plugins();
  for (size_t index = 0; index < plugins.size(); ++index) {
    const dlf_plugin_info &plugin = plugins[index];
    // Only the first of a name can be opened, and host memory is moved as the host's rows measure.
    if (plugin.skipped || !seen.insert(plugin.name).second || (plugin.table->flags & DLF_PLUGIN_HOST_MEMORY))
      continue;
    for (json row : rows)
      if (std::string name = row.at("name"); name.starts_with("plugin/")) {
        row["name"] = name.insert(name.find('/'), std::string("/") + plugin.name);
        row[row.at("to") == "plugin" ? "to" : "from"] = plugin.name;
        row["plugin"] = index;
        all.push_back(row);
      }
  }
  return all;
}

bool matches(const std::string &pattern, const json &row) {
  return fnmatch(pattern.c_str(), row.at("name").get<std::string>().c_str(), FNM_LEADING_DIR) == 0;
}

} // namespace

std::vector<Workload> select_workloads(const Settings &settings) {
  json rows = with_plugins(with_twins(with_kinds(json::parse(workloads_text, nullptr, true, true))));
  for (const std::string &pattern : settings.patterns)
    if (std::ranges::none_of(rows, [&](const json &row) { return matches(pattern, row); }))
      throw std::runtime_error("no workload matches '" + pattern + "'; dlferry bench --list names them");
  std::vector<Workload> workloads;
  for (const json &row : rows)
    if (settings.patterns.empty() ||
        std::ranges::any_of(settings.patterns, [&](const std::string &pattern) { return matches(pattern, row); }))
      workloads.push_back(workload_of(row, settings));
  return workloads;
}

std::string describe(const Case &one) {
  return json(one.from.shape).dump() + (std::ranges::is_sorted(one.axes) ? "" : " axes " + json(one.axes).dump());
}

void print_workloads(const std::vector<Workload> &workloads, const Settings &settings, int threads) {
  if (settings.json) {
    std::puts(json{{"threads", threads}, {"workloads", workloads}}.dump().c_str());
    return;
  }
  for (const Workload &workload : workloads) {
    std::string cases = workload.cases.size() == 1 ? describe(workload.cases.front())
                                                   : std::to_string(workload.cases.size()) + " cases";
    std::printf("%-34s %s on %s to %s on %s, %s\n", workload.name.c_str(), workload.dtype.c_str(),
                workload.from.c_str(), workload.to_dtype.c_str(), workload.to.c_str(), cases.c_str());
  }
}

} // namespace dlf::tool
