// The steps before and after attention over a cache, on the CPU.
#pragma once

#include "kernels/attention/cpu/workers.h"
#include "kernels/attention/problem.h"

namespace weft::attn {

// Stores the new keys and values. With rotary, it also leaves the turned queries in `rotated`.
void AppendToCache(const Problem& problem, const Rows& rotated, const Workers& workers);

// Folds each row's partials from left to right, into its output and log-sum-exp.
void MergePartials(const Problem& problem, const Rows& partials, const Workers& workers);

}  // namespace weft::attn
