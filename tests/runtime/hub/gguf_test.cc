#include "tests/runtime/hub/hub_fixture.h"

namespace weft {
namespace {

std::string GgufFixture(const std::string& name) {
  return ReadFile("tests/fixtures/gguf/" + name).value();
}

class HubGgufTest : public HubTest {
 protected:
  // The name, within the snapshot, of what `label` resolves to.
  std::string Resolve(const std::string& label) const {
    const absl::StatusOr<ResolvedModel> model = ResolveModel("acme/tiny:" + label, options_);
    if (!model.ok()) return model.status().ToString();
    return model->path.lexically_relative(folder_ / "snapshots" / model->commit);
  }

  // Each file differs after its last tensor.
  void PublishGguf(const std::vector<std::string>& names) {
    files_.clear();
    for (const std::string& name : names) files_[name] = GgufFixture("Q4_0/model.gguf") + name;
    commit_ = hub_.Publish(files_);
  }
};

TEST_F(HubGgufTest, FetchesOnlyTheFileOfThatQuantization) {
  PublishGguf({"tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf", "mmproj-Q4_K_M.gguf", "config.json"});
  const ResolvedModel model = ResolveModel("acme/tiny:Q4_K_M", options_).value();
  EXPECT_EQ(model.name, "acme/tiny:Q4_K_M");
  EXPECT_EQ(ReadFile(model.path).value(), files_["tiny-Q4_K_M.gguf"]);
  for (const MockHub::Request& request : hub_.Requests()) {
    EXPECT_TRUE(request.target.starts_with("/api/") || request.target.ends_with("tiny-Q4_K_M.gguf"))
        << request.target;
  }
  const size_t fetches = hub_.Requests(".gguf").size();
  EXPECT_EQ(Resolve("Q4_K_M@main"), "tiny-Q4_K_M.gguf");
  EXPECT_EQ(ResolveModel("acme/tiny@main:Q4_K_M", options_).value().path, model.path);
  EXPECT_EQ(hub_.Requests(".gguf").size(), fetches);
}

TEST_F(HubGgufTest, MatchesWholeLabelsInAnyCase) {
  PublishGguf({"t.q4_k.gguf", "t-Q4_K_M.gguf", "t-UD-Q4_K_M.gguf", "t-UD-Q5_K_XL.gguf",
               "t-BF16.gguf", "t_f16.gguf", "a-Q8_0.gguf", "b-Q8_0.gguf"});
  for (const auto& [label, name] : {std::pair("Q4_K", "t.q4_k.gguf"),
                                    {"q4_k_m", "t-Q4_K_M.gguf"},
                                    {"UD-Q4_K_M", "t-UD-Q4_K_M.gguf"},
                                    {"Q5_K_XL", "t-UD-Q5_K_XL.gguf"},
                                    {"F16", "t_f16.gguf"},
                                    {"b-Q8_0.gguf", "b-Q8_0.gguf"}}) {
    EXPECT_EQ(Resolve(label), name);
  }
  ExpectError(Code::kFailedPrecondition, "has both \"a-Q8_0.gguf\" and \"b-Q8_0.gguf\"",
              "acme/tiny:Q8_0");
  ExpectError(Code::kFailedPrecondition, "no GGUF file for Q6_K; it has BF16, Q4_K_M",
              "acme/tiny:Q6_K");
  ExpectError(Code::kFailedPrecondition, "name one as acme/tiny:QUANTIZATION");
  for (const char* label : {"", "../x", "a b"}) {
    ExpectError(Code::kInvalidArgument, "after :", std::string("acme/tiny:") + label);
  }
}

TEST_F(HubGgufTest, FetchesAllPartsFromTheirFolderAndFindsThemOffline) {
  const auto part = [](int number) {
    return "model-0000" + std::to_string(number) + "-of-00003.gguf";
  };
  MockHub::Files files = {{"Q8_0/tiny-Q8_0.gguf", "x"}};
  for (const int number : {1, 2, 3})
    files["F32/" + part(number)] = GgufFixture("llama-split/" + part(number));
  commit_ = hub_.Publish(files);
  EXPECT_EQ(Resolve("F32"), "F32/" + part(1));
  EXPECT_TRUE(hub_.Requests("Q8_0").empty());
  ExpectError(Code::kFailedPrecondition, "it has Q8_0, model", "acme/tiny:Q6_K");
  ExpectError(Code::kFailedPrecondition, "with one of Q8_0, model");

  options_.offline = true;
  EXPECT_EQ(Resolve("F32"), "F32/" + part(1));
  ExpectError(Code::kUnavailable, "no GGUF file for Q8_0", "acme/tiny:Q8_0");
  fs::remove(folder_ / "snapshots" / commit_ / "F32" / part(3));
  ExpectError(Code::kUnavailable, "lacks the part", "acme/tiny:F32");
}

TEST_F(HubGgufTest, JudgesTheHeaderBeforeItKeepsAnything) {
  std::string bytes = GgufFixture("Q4_0/model.gguf");
  bytes.replace(bytes.find("llama"), 5, "mamba");
  hub_.Publish({{"tiny-Q4_0.gguf", bytes}});
  ExpectError(Code::kInvalidArgument, "\"mamba\", but Weft runs the architectures",
              "acme/tiny:Q4_0");
  EXPECT_TRUE(fs::is_empty(folder_ / "blobs"));
}

TEST_F(HubGgufTest, AnOutlineHasTheSettingsButNotTheWeights) {
  // The fixture is small enough to come with the header's first piece, so more follows it here.
  const std::string bytes = GgufFixture("phi3/model.gguf") + std::string(4 << 20, 'w');
  hub_.Publish({{"tiny-BF16.gguf", bytes}});
  options_.skip_weights = true;
  fs::path path;
  {
    const ResolvedModel model = ResolveModel("acme/tiny:BF16", options_).value();
    path = model.path;
    const std::string outline = ReadFile(path).value();
    ASSERT_EQ(outline.size(), bytes.size());
    EXPECT_EQ(outline.substr(0, 1 << 16), bytes.substr(0, 1 << 16));
    EXPECT_EQ(outline.back(), '\0');
  }
  EXPECT_FALSE(fs::exists(path.parent_path()));

  options_.skip_weights = false;
  options_.check_settings = [&](const fs::path&, int64_t weight_bytes) {
    EXPECT_EQ(weight_bytes, bytes.size());
    return absl::ResourceExhaustedError("too large");
  };
  ExpectError(Code::kResourceExhausted, "too large", "acme/tiny:BF16");
  EXPECT_TRUE(fs::is_empty(folder_ / "blobs"));
}

TEST_F(HubGgufTest, NamesALocalFileWithoutItsEnding) {
  const std::string path = "tests/fixtures/gguf/llama-split/model-00001-of-00003.gguf";
  const ResolvedModel model = ResolveModel(path, options_).value();
  EXPECT_EQ(model.path, path);
  EXPECT_EQ(model.name, "model");
  ExpectError(Code::kNotFound, "acme/tiny.gguf: no such file", "acme/tiny.gguf");
}

}  // namespace
}  // namespace weft
