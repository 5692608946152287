#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

#include "runtime/text/marked_text.h"

namespace weft::jinja {

// Thrown anywhere in this folder. Template turns it into a status.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Bounds the time and the memory of one rendering. Work is paid for before it is done.
class Budget {
 public:
  static constexpr size_t kMaxSteps = 2'000'000;
  static constexpr size_t kMaxBytes = size_t{256} << 20;
  static constexpr size_t kMaxTextBytes = size_t{32} << 20;

  void Step() {
    if (++steps_ > kMaxSteps) throw Error("it takes over " + std::to_string(kMaxSteps) + " steps");
  }

  // For bytes read as well as bytes made. Nothing is given back. With its marks, a text takes
  // twice the memory that is counted.
  void Bytes(size_t count, size_t times = 1) {
    if (__builtin_mul_overflow(count, times, &count) || count > kMaxBytes - bytes_) {
      throw Error("it handles over " + std::to_string(kMaxBytes >> 20) + " MiB of data");
    }
    bytes_ += count;
  }

  // For the members of a list or a dict, with what a small one allocates.
  void Items(size_t count) { Bytes(count, 96); }

  void Append(MarkedText& text, std::string_view more, Trust trust) {
    Grow(text, more.size());
    text.Append(more, trust);
  }

  void Append(MarkedText& text, const MarkedText& source, std::string_view part) {
    Grow(text, part.size());
    text.Append(source, part);
  }

  void Append(MarkedText& text, const MarkedText& more) { Append(text, more, more.bytes()); }

 private:
  void Grow(const MarkedText& text, size_t count) {
    if (text.bytes().size() + count > kMaxTextBytes) {
      throw Error("it makes a text of over " + std::to_string(kMaxTextBytes >> 20) + " MiB");
    }
    Bytes(count + 1);
  }

  size_t steps_ = 0;
  size_t bytes_ = 0;
};

// Counts one level of recursion while it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit) : depth_(depth) {
    if (depth == limit) throw Error("it nests over " + std::to_string(limit) + " deep");
    ++depth;
  }
  Nesting(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace weft::jinja
