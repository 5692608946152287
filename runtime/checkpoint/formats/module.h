// The tensors of one linear layer, or of a stack of layers, by the last part of their names.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/checkpoint/tensor_finder.h"

namespace weft::formats {

// Shapes and axes are those of one layer, whether or not it is part of a stack.
class Module {
 public:
  Module(TensorFinder& finder, std::string name, int stack = 0);

  TensorFinder& finder() const { return finder_; }
  const QuantizationConfig& config() const { return finder_.checkpoint().quantization(); }

  // These three check nothing. They give null, "" and 0 if there is no such tensor or axis.
  const StoredTensor* Peek(std::string_view part) const;
  std::string_view TypeOf(std::string_view part) const;
  int64_t Extent(std::string_view part, size_t axis) const;

  // As in TensorFinder.
  const StoredTensor* Required(std::string_view part, TensorTypes types, TensorShape shape) const;
  const StoredTensor* Optional(std::string_view part, TensorTypes types, TensorShape shape) const;
  const StoredTensor* Number(std::string_view part) const;
  void Ignore(std::string_view part) const { finder_.Ignore(NameOf(part)); }

 private:
  std::string NameOf(std::string_view part) const;
  TensorShape Stacked(TensorShape shape) const;

  TensorFinder& finder_;
  std::string name_;
  int stack_;
  // A stack may be a bare tensor NAME, with NAME_bias beside it, rather than NAME.weight.
  bool is_bare_ = false;
};

}  // namespace weft::formats
