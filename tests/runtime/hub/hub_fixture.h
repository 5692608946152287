// A mock hub with a small model, and an empty cache.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "gtest/gtest.h"
#include "runtime/base/files.h"
#include "runtime/hub/hub.h"
#include "tests/runtime/hub/mock_hub.h"

namespace weft {

namespace fs = std::filesystem;
using Code = absl::StatusCode;
using Reply = MockHub::Reply;

inline constexpr int kAlways = 1000;
inline constexpr const char* kWeights = "model.safetensors";
inline constexpr const char* kIndex = "model.safetensors.index.json";
// From `printf {} | git hash-object --stdin`, and FIPS 180's SHA-256 of a million letters a.
inline constexpr const char* kConfigHash = "9e26dfeeb6e641a33dae4961196235bdb965b21b";
inline constexpr const char* kWeightsHash =
    "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";

inline MockHub::Files ModelWith(MockHub::Files files) {
  files.insert({{"config.json", "{}"}, {"tokenizer.json", "[1]"}});
  return files;
}

// No two stretches are alike, so bytes that are written at the wrong place are noticed.
inline std::string CountingText() {
  std::string text;
  for (int i = 0; text.size() < 100'000; ++i) text += std::to_string(i);
  return text;
}

inline void WriteFile(const fs::path& path, const std::string& content) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << content;
}

class HubTest : public testing::Test {
 protected:
  HubTest() {
    for (const char* name :
         {"http_proxy", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY", "HF_ENDPOINT", "HF_HOME",
          "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_TOKEN", "HF_TOKEN_PATH",
          "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
          "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) {
      unsetenv(name);
    }
    fs::create_directories(root_);
    options_.endpoint = hub_.url();
    options_.cache = root_ / "hub";
    options_.retry_delay = std::chrono::milliseconds(1);
    options_.on_warning = [this](const std::string& line) { warnings_ += line + "\n"; };
  }
  ~HubTest() override { fs::remove_all(root_); }

  // The files of the snapshot that `model` resolves to.
  MockHub::Files Pull(const std::string& model = "acme/tiny") const {
    const absl::StatusOr<ResolvedModel> resolved = ResolveModel(model, options_);
    if (!resolved.ok()) return {{"error", resolved.status().ToString()}};
    MockHub::Files files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(resolved->path)) {
      if (entry.is_directory()) continue;
      files[entry.path().lexically_relative(resolved->path)] = ReadFile(entry.path()).value();
    }
    return files;
  }

  void ExpectWholeModel() const {
    const MockHub::Files files = Pull();
    EXPECT_TRUE(files == files_) << files.begin()->second;
  }

  void ExpectError(Code code, const std::string& words,
                   const std::string& model = "acme/tiny") const {
    const absl::Status status = ResolveModel(model, options_).status();
    EXPECT_EQ(status.code(), code) << model << ": " << status;
    EXPECT_NE(status.ToString().find(words), std::string::npos) << status;
    EXPECT_EQ(status.ToString().find('\n'), std::string::npos) << status;
  }

  std::vector<int64_t> RangeStarts() const {
    std::vector<int64_t> starts;
    for (const MockHub::Request& request : hub_.Requests(kWeights)) {
      starts.push_back(request.range_start);
    }
    return starts;
  }

  void PublishKnownHashes() {
    files_ = ModelWith({{kWeights, std::string(1'000'000, 'a')}});
    commit_ = hub_.Publish(files_);
  }

  const fs::path root_ = testing::TempDir() + "weft-hub-" + std::to_string(getpid());
  const fs::path folder_ = root_ / "hub/models--acme--tiny";
  MockHub hub_;
  MockHub::Files files_ = ModelWith({{kWeights, CountingText()}});
  std::string commit_ = hub_.Publish(files_);
  HubOptions options_;
  std::string warnings_;
};

}  // namespace weft
