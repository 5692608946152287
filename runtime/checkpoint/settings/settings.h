// Each quantizer's way to write its settings is a function in this folder. They refuse a setting
// through its field and carry on.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "runtime/base/json.h"
#include "runtime/checkpoint/quantization_config.h"

namespace weft::settings {

// The objects that hold quantization settings, the most trusted first. Never empty.
using Sources = std::vector<JsonField>;
using Spellings = std::initializer_list<const char*>;

using Read = QuantizationConfig(const Sources& sources);
Read ReadGptq, ReadAwq, ReadAutoRound, ReadCompressedTensors, ReadFp8, ReadMxFp4, ReadModelOpt;

inline constexpr int kLargestGroup = 1 << 24;
inline constexpr const char* kRemedy =
    "; use a float, FP8, MXFP4, NVFP4, GPTQ, AWQ, AutoRound or compressed-tensors checkpoint";

// In lower case.
std::string Word(const JsonField& setting);
// Refuses a setting that is set to none of `words`.
void RequireOneOf(const JsonField& setting, Spellings words, const std::string& objection);

JsonField Find(const Sources& sources, Spellings spellings);
// For a setting that the tensors cannot confirm, so that its sources and spellings must agree.
JsonField FindUndisputed(const Sources& sources, Spellings spellings);
JsonField FindWidth(const Sources& sources);

// Of integer codes.
int ReadWidth(const JsonField& setting, WeightFormat format);
// Block::kWhole if there are no groups.
int ReadGroupSize(const JsonField& setting);
// From [outputs, inputs].
Block ReadFp8Block(const JsonField& setting);
// From a list of names, and of expressions that start with "re:".
void AddModules(const JsonField& list, ModulePatterns& modules);

// The one scheme that a format of floats has, or FP8's with a scale for each output.
Scheme MinifloatScheme(WeightFormat format);

// Refuses each of `keys` that is switched on.
void RefuseFeature(const JsonField& settings, Spellings keys, const char* feature);
// Most such keys leave the tensors looking ordinary, so nothing later would catch them.
void RefuseOtherArithmetic(const JsonField& settings);

}  // namespace weft::settings
