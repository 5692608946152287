// Takes some of a linear layer's outputs, in a new order, whatever its format.
#pragma once

#include <vector>

#include "kernels/weights.h"

namespace weft {

// A module's outputs form equal runs, such as one for each head. The result has the first field of
// every run, then the second field of every run, and so on.
struct Selection {
  struct Field {
    int first = 0;  // Within a run.
    int count = 0;
  };

  int runs = 0;  // With 0, all outputs stay as they are.
  std::vector<Field> fields;

  int OutputsFrom(int all) const;
};

// Every weight keeps its value exactly.
void Select(const Selection& selection, LinearWeights& weights);
// The same for a row-major matrix with a row for each of the outputs.
void SelectRows(const Selection& selection, int outputs, std::vector<float>& values);

}  // namespace weft
