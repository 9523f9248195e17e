// What a kernel may do to memory. The kernels also compile as plain C++, so that the tests' executor (tests/standin)
// can run them on the CPU and check every access. Only this file, instructions.hpp and array.hpp differ between the
// builds.
//
// A kernel is a struct with a `Parameter`, a `Shared`, a number of `phases` and
//   template <int phase> static void run(const Parameter &, Shared &, Thread);
// A barrier follows each phase, and only shared memory lives across it. A block has at most `block_threads` threads.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define DLF_DEVICE __device__ __forceinline__
#define DLF_SHARED_CODE __device__ __forceinline__
#define DLF_UNROLL _Pragma("unroll")
#define DLF_NO_UNROLL _Pragma("unroll 1")
#else
#define DLF_DEVICE inline
#define DLF_SHARED_CODE __attribute__((noinline)) // many kernels call it, and the executor should compile quickly
#define DLF_UNROLL _Pragma("GCC unroll 1")
#define DLF_NO_UNROLL
#endif
// A loop that a GPU unrolls, so that the arrays it indexes stay in registers.
#define DLF_EACH(i, count) DLF_UNROLL for (int i = 0; i < (count); i++)

namespace dlf::cuda {

inline constexpr uint32_t block_threads = 256;
inline constexpr size_t parameter_limit = 4096; // in bytes
// The widest access that a thread can make.
inline constexpr int most_vector_bytes = 16, most_vector_bits = 8 * most_vector_bytes;
inline constexpr int cache_line_bytes = 128;

struct Thread {
  uint32_t block, index;
};

struct NoShared {};

// The bytes of one access. They travel as whole words, because the compiler shuffles an array of bytes one by one.
template <int bytes> struct Vector {
  static constexpr int size = (bytes + 3) / 4;
  uint32_t words[size];

  template <int bits> DLF_DEVICE auto get(int i) const {
    if constexpr (bits == 64)
      return words[2 * i] | uint64_t{words[2 * i + 1]} << 32;
    else
      return words[i * bits / 32] >> (i * bits % 32) & ~0U >> (32 - bits);
  }
  template <int bits> DLF_DEVICE Vector<bits / 8> element(int i) const {
    Vector<bits / 8> part{};
    if constexpr (bits < 32)
      part.words[0] = get<bits>(i);
    else
      DLF_EACH (k, part.size)
        part.words[k] = words[i * part.size + k];
    return part;
  }

  // These two set an element by adding to it, so it must still be zero.
  template <int part_bytes> DLF_DEVICE void set_element(int i, const Vector<part_bytes> &part) {
    if constexpr (part_bytes < 4)
      set<part_bytes * 8>(i, part.words[0]);
    else
      DLF_EACH (k, part.size)
        words[i * part.size + k] = part.words[k];
  }
  template <int bits, class T> DLF_DEVICE void set(int i, T value) {
    if constexpr (bits == 64) {
      words[2 * i] = static_cast<uint32_t>(value);
      words[2 * i + 1] = static_cast<uint32_t>(static_cast<uint64_t>(value) >> 32);
    } else {
      words[i * bits / 32] += static_cast<uint32_t>(value) << (i * bits % 32);
    }
  }
};

#ifdef __CUDACC__

template <int bytes>
using Word = std::conditional_t<
    bytes == 16, uint4,
    std::conditional_t<bytes == 8, uint2,
                       std::conditional_t<bytes == 4, uint32_t, std::conditional_t<bytes == 2, uint16_t, uint8_t>>>>;

template <int bytes> DLF_DEVICE Vector<bytes> from_word(Word<bytes> word) {
  if constexpr (bytes == 16)
    return {{word.x, word.y, word.z, word.w}};
  else if constexpr (bytes == 8)
    return {{word.x, word.y}};
  else
    return {{word}};
}

template <int bytes> DLF_DEVICE Word<bytes> to_word(const Vector<bytes> &vector) {
  if constexpr (bytes == 16)
    return {vector.words[0], vector.words[1], vector.words[2], vector.words[3]};
  else if constexpr (bytes == 8)
    return {vector.words[0], vector.words[1]};
  else
    return static_cast<Word<bytes>>(vector.words[0]);
}

// Every access is aligned to its size. This one reads global memory that the launch does not write.
template <int bytes> DLF_DEVICE Vector<bytes> load(uint64_t address) {
  return from_word<bytes>(__ldg(reinterpret_cast<const Word<bytes> *>(address)));
}

// Reads any global memory, or the kernel's parameter.
template <int bytes> DLF_DEVICE Vector<bytes> load_generic(uint64_t address) {
  return from_word<bytes>(*reinterpret_cast<const Word<bytes> *>(address));
}

template <int bytes> DLF_DEVICE void store(uint64_t address, const Vector<bytes> &vector) {
  *static_cast<Word<bytes> *>(__cvta_global_to_generic(address)) = to_word(vector);
}

template <int bytes> DLF_DEVICE Vector<bytes> load_shared(const void *at) {
  return from_word<bytes>(*static_cast<const Word<bytes> *>(at));
}

template <int bytes> DLF_DEVICE void store_shared(void *at, const Vector<bytes> &vector) {
  *static_cast<Word<bytes> *>(at) = to_word(vector);
}

// Sets a uint32 to 1. Unlike any other store, many threads may do this to one address.
DLF_DEVICE void set_flag(uint64_t address) { store<4>(address, {{1}}); }

// Tells the executor that `slice` goes to the destination's slice `entry`, since two may legally go to the same one.
DLF_DEVICE void note_destination(uint64_t /*slice*/, uint64_t /*entry*/) {}

#else

// The executor defines these. The library itself only fills parameters, and calls none of them.
template <int bytes> Vector<bytes> load(uint64_t address);
template <int bytes> Vector<bytes> load_generic(uint64_t address);
template <int bytes> void store(uint64_t address, const Vector<bytes> &vector);
template <int bytes> Vector<bytes> load_shared(const void *at);
template <int bytes> void store_shared(void *at, const Vector<bytes> &vector);
void set_flag(uint64_t address);
void note_destination(uint64_t slice, uint64_t entry);

#endif

template <class T> DLF_DEVICE T smaller(T a, T b) { return a < b ? a : b; }
template <class T> DLF_DEVICE T larger(T a, T b) { return a > b ? a : b; }

template <class To, class From> DLF_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to{};
  memcpy(&to, &from, sizeof to);
  return to;
}

} // namespace dlf::cuda
