#include "runtime/checkpoint/formats/module.h"

#include <utility>

namespace weft::formats {

Module::Module(TensorFinder& finder, std::string name, int stack)
    : finder_(finder), name_(std::move(name)), stack_(stack) {
  const Checkpoint& checkpoint = finder.checkpoint();
  is_bare_ = stack > 0 && (checkpoint.Find(name_) || checkpoint.Find(name_ + "_blocks"));
}

std::string Module::NameOf(std::string_view part) const {
  constexpr std::string_view kWeight = "weight";
  if (is_bare_ && part.starts_with(kWeight))
    return name_ + std::string(part.substr(kWeight.size()));
  return name_ + (is_bare_ ? '_' : '.') + std::string(part);
}

TensorShape Module::Stacked(TensorShape shape) const {
  if (stack_ > 0) shape.insert(shape.begin(), stack_);
  return shape;
}

const StoredTensor* Module::Peek(std::string_view part) const {
  return finder_.checkpoint().Find(NameOf(part));
}

std::string_view Module::TypeOf(std::string_view part) const {
  const StoredTensor* tensor = Peek(part);
  return tensor == nullptr ? std::string_view() : tensor->type;
}

int64_t Module::Extent(std::string_view part, size_t axis) const {
  const StoredTensor* tensor = Peek(part);
  if (stack_ > 0) ++axis;
  return tensor != nullptr && axis < tensor->shape.size() ? tensor->shape[axis] : 0;
}

const StoredTensor* Module::Required(std::string_view part, TensorTypes types,
                                     TensorShape shape) const {
  return finder_.Required(NameOf(part), types, Stacked(std::move(shape)));
}

const StoredTensor* Module::Optional(std::string_view part, TensorTypes types,
                                     TensorShape shape) const {
  return finder_.Optional(NameOf(part), types, Stacked(std::move(shape)));
}

const StoredTensor* Module::Number(std::string_view part) const {
  return finder_.Number(NameOf(part), stack_);
}

}  // namespace weft::formats
