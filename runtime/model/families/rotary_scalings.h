// The rules that slow a rotation down for a longer context. Each reads its own keys of `scaling`.
#pragma once

#include "runtime/base/json.h"
#include "runtime/model/rotary.h"

namespace weft::families {

// A number above zero, which the scaling must have.
double RequiredFactor(const JsonField& value);

// What YaRN multiplies a query and a key by, for one of its mscale weights.
double YarnGain(double factor, double weight);

void ScaleLinearly(double factor, RotarySpec& rotary);

// These three need `rotary.original_context`.
void ScaleByDivisors(const JsonField& divisors, double base, RotarySpec& rotary);
void ScaleAsLlama3(const JsonField& scaling, double factor, RotarySpec& rotary);
void ScaleAsYarn(const JsonField& scaling, double base, double factor, RotarySpec& rotary);
void ScaleAsLongRope(const JsonField& scaling, double base, double factor, RotarySpec& rotary);

}  // namespace weft::families
