#pragma once

#include <weft/attention.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/random.h"

namespace weft::attn {

using Values = std::vector<double>;

// A device, and how to reach its memory.
struct Place {
  std::string name;
  Device device;
  std::vector<DType> dtypes;
  std::shared_ptr<void> (*allocate)(size_t bytes);
  void (*copy)(void* to, const void* from, size_t bytes);  // It waits for the device.
};

Place CpuPlace(const std::string& instruction_set, int threads);

// Each test program defines this.
std::vector<Place> Places();

double RoundTo(DType dtype, double value);
// Standard normal times `factor`, and exact in `dtype`.
Values Normal(Random& random, size_t count, DType dtype, double factor = 1);

// A row-major array with `gap` unused elements after each row. It starts with every bit set, which
// is NaN, and reading it checks that the gaps still are.
class Array {
 public:
  Array() = default;
  Array(const Place& place, DType dtype, const std::vector<int64_t>& shape, int gap = 0);

  const View& view() const { return view_; }
  size_t size() const { return rows_ * columns_; }
  Array& Write(const Values& values);
  Values Read() const;

 private:
  size_t bytes() const;

  const Place* place_ = nullptr;
  std::shared_ptr<void> memory_;
  View view_;
  size_t rows_ = 1, columns_ = 0, stride_ = 0;
};

Array Integers(const Place& place, const std::vector<int>& values);

}  // namespace weft::attn
