#include "support/boundaries.hpp"

#include "support/operand.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace suite {
namespace {

// The values near which a conversion to `type` changes its answer: each of its own, each point halfway between two, and
// the point of overflow. Of a type wider than 16 bits, those around every power of two.
Values find_landmarks(const Type &type) {
  std::vector<Code> codes;
  if (type.bits <= 16) {
    for (Code code = 0; code <= low_bits(type.bits); code++)
      codes.push_back(code);
  } else {
    for (int exponent = -1080; exponent <= 1030; exponent++)
      for (const long double power : {std::ldexp(1.0L, exponent), -std::ldexp(1.0L, exponent)})
        for (const int step : {-2, -1, 0, 1, 2})
          codes.push_back(code_of(type, power, DLF_SATURATE) + step);
  }
  Values own;
  for (const Code code : codes)
    if (const long double value = value_of(type, code); std::isfinite(value))
      own.push_back(value);
  std::ranges::sort(own);
  own.erase(std::unique(own.begin(), own.end()), own.end());

  const long double last_step = own.back() - own[own.size() - 2];
  Values all = own;
  for (size_t i = 1; i < own.size(); i++)
    all.push_back((own[i - 1] + own[i]) / 2);
  for (const long double beyond : {last_step / 2, last_step, 2 * last_step})
    all.insert(all.end(), {own.back() + beyond, own.front() - beyond});
  all.insert(all.end(), {0.0L, -0.0L, INFINITY, -INFINITY, NAN, -NAN});
  return all;
}

const Values &landmarks(const Type &type) {
  static std::map<const Type *, Values> known;
  if (!known.contains(&type))
    known[&type] = find_landmarks(type);
  return known[&type];
}

// Every code of a narrow type. Of a wide one, the codes at and beside the landmarks of `to`, and at its own.
std::vector<Code> probes(const Type &from, const Type &to) {
  std::vector<Code> codes;
  if (from.bits <= 16) {
    for (Code code = 0; code <= low_bits(from.bits); code++)
      codes.push_back(code);
    return codes;
  }
  for (const long double landmark : landmarks(to)) {
    const Code nearest = code_of(from, landmark);
    if (codes.empty() || codes[codes.size() - 2] != nearest)
      codes.insert(codes.end(), {(nearest - 1) & low_bits(from.bits), nearest, (nearest + 1) & low_bits(from.bits)});
  }
  for (const long double landmark : landmarks(from))
    codes.push_back(code_of(from, landmark));
  return codes;
}

// Each probe is once a real part and once an imaginary one. So is zero beside each special value.
std::vector<Code> complex_probes(const Type &from, const Type &to) {
  const Type &part = from.part();
  const std::vector<Code> parts = probes(part, to.part());
  std::vector<Code> codes;
  codes.reserve(parts.size());
  for (size_t i = 0; i < parts.size(); i++)
    codes.push_back(parts[i] | parts[parts.size() - 1 - i] << part.bits);
  const Values specials{0, -0.0L, 1, value_of(part, 1), INFINITY, NAN};
  for (const long double real : specials)
    for (const long double imaginary : specials)
      codes.push_back(code_of(part, real) | code_of(part, imaginary) << part.bits);
  return codes;
}

} // namespace

std::vector<Code> boundary_codes(const Type &from, const Type &to) {
  return from.is_complex() ? complex_probes(from, to) : probes(from, to.part());
}

} // namespace suite
