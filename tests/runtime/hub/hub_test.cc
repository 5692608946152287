// Which files are fetched, and what the cache then serves.
#include "tests/runtime/hub/hub_fixture.h"

namespace weft {
namespace {

TEST_F(HubTest, LocalPathsNeverReachTheHub) {
  const ResolvedModel model = ResolveModel("tests/runtime/hub/", options_).value();
  EXPECT_EQ(model.path, "tests/runtime/hub/");
  EXPECT_EQ(model.name, "hub");
  EXPECT_EQ(model.commit, "");
  for (const char* path : {"", "tiny", "./tiny", "../tiny", "/tiny", "~/tiny", "a/b/c", "acme/",
                           "tests/tiny", "acme/my model", "acme/a--b", "acme/..", "a/b?c"}) {
    ExpectError(Code::kNotFound, "no such folder", path);
  }
  for (const char* revision : {"", "../../x", "/x", "a/../b", "a b"}) {
    ExpectError(Code::kInvalidArgument, "after @", std::string("acme/tiny@") + revision);
  }
  ExpectError(Code::kInvalidArgument, "not a GGUF file", "CMakeLists.txt");
  EXPECT_TRUE(hub_.Requests().empty());
}

TEST_F(HubTest, FillsTheStandardLayoutAndReportsProgress) {
  PublishKnownHashes();
  std::vector<DownloadProgress> reports;
  options_.on_progress = [&](const DownloadProgress& report) { reports.push_back(report); };
  const ResolvedModel model = ResolveModel("acme/tiny@refs/pr/1", options_).value();
  EXPECT_EQ(model.name, "acme/tiny");
  EXPECT_EQ(model.commit, commit_);
  EXPECT_EQ(model.path, folder_ / "snapshots" / commit_);
  EXPECT_EQ(hub_.Requests("/revision/refs%2Fpr%2F1").size(), 1);
  EXPECT_EQ(ReadFile(folder_ / "refs/refs/pr/1").value(), commit_);
  EXPECT_EQ(fs::read_symlink(model.path / "config.json"), fs::path("../../blobs") / kConfigHash);
  EXPECT_EQ(fs::read_symlink(model.path / kWeights), fs::path("../../blobs") / kWeightsHash);
  ASSERT_GE(reports.size(), 3);
  EXPECT_EQ(reports.front().total_bytes, 5);
  EXPECT_LT(reports[reports.size() - 2].done_bytes, 1'000'000);
  EXPECT_EQ(reports.back().done_bytes, 1'000'000);
  EXPECT_EQ(reports.back().total_bytes, 1'000'000);
}

TEST_F(HubTest, FetchesOnlyWhatServingTakes) {
  const MockHub::Files cases[] = {
      ModelWith({{kWeights, "w"}, {"chat_template.jinja", ""}, {"generation_config.json", "g"}}),
      ModelWith({{kWeights, "w"}, {"additional_chat_templates/tool use.jinja", "t"}}),
      ModelWith({{"quantize_config.json", R"({"bits": 4, "model_file_base_name": "q"})"},
                 {"q.safetensors", "q"}}),
      ModelWith({{kIndex, R"({"weight_map":{"x":"a b.safetensors","y":"c.safetensors"}})"},
                 {"a b.safetensors", "a"},
                 {"c.safetensors", "c"}})};
  for (const MockHub::Files& needed : cases) {
    MockHub::Files all = needed;
    for (const char* name :
         {"README.md", "consolidated.safetensors", "pytorch_model.bin", "vocab.json", "merges.txt",
          "onnx/model.safetensors", "adapter_config.json", "adapter_model.safetensors",
          "additional_chat_templates/README.md"}) {
      all[name] = name;
    }
    hub_.Publish(all);
    EXPECT_EQ(Pull(), needed);
  }
  const MockHub::Files old = {
      {"config.json", "{}"}, {"tokenizer.model", "t"}, {"gptq_model-4bit.safetensors", "q"}};
  hub_.Publish(old);
  EXPECT_EQ(Pull(), old);
  const MockHub::Files mistral = {{"config.json", "{}"},
                                  {"tekken.json", "t"},
                                  {"chat_template.json", "c"},
                                  {"processor_config.json", "p"},
                                  {kWeights, "w"}};
  hub_.Publish(mistral);
  EXPECT_EQ(Pull(), mistral);
}

TEST_F(HubTest, LeavesOutAllButTheTextModelsWeights) {
  const MockHub::Files needed = ModelWith({{kIndex, R"({"weight_map": {
      "language_model.model.norm.weight": "a.safetensors", "vision_tower.x": "a.safetensors",
      "model.audio_tower.x": "b.safetensors", "mtp.x": "c.safetensors"}})"},
                                           {"a.safetensors", "a"}});
  MockHub::Files all = needed;
  for (const char* name :
       {"b.safetensors", "c.safetensors", "consolidated-00001-of-00002.safetensors",
        "consolidated.safetensors.index.json", "original/model.safetensors", "original/config.json",
        "metal/model.bin"}) {
    all[name] = name;
  }
  hub_.Publish(all);
  EXPECT_EQ(Pull(), needed);
  options_.offline = true;
  EXPECT_EQ(Pull(), needed);
}

TEST_F(HubTest, SkipsWeightsOnRequestAndKeepsTheLastWholeSnapshot) {
  ExpectWholeModel();
  hub_.Publish(ModelWith({{kWeights, "newer"}}));
  options_.skip_weights = true;
  EXPECT_EQ(Pull(), ModelWith({}));
  EXPECT_EQ(hub_.Requests(kWeights).size(), 1);
  EXPECT_EQ(ReadFile(folder_ / "refs/main").value(), commit_);
}

TEST_F(HubTest, RefusesWhatIsNotAWholeModel) {
  const std::pair<MockHub::Files, const char*> cases[] = {
      {ModelWith({{"pytorch_model.bin", "p"}}), "pickled weights"},
      {ModelWith({{"consolidated.safetensors", "c"}}), "Mistral's own layout"},
      {{{"tiny.Q4_0.gguf", "g"}}, "name one as acme/tiny:QUANTIZATION"},
      {{{"adapter_config.json", "{}"}, {"adapter_model.safetensors", "a"}}, "--lora"},
      {ModelWith({{"adapter_config.json", "{}"}, {"adapter_model.safetensors", "a"}}), "--lora"},
      {ModelWith({{"a.safetensors", "a"}, {"b.safetensors", "b"}}), "keep one"},
      {{{"config.json", "{}"}, {kWeights, "w"}}, "no tokenizer.json"},
      {ModelWith({{"model-00001-of-00002.safetensors", "w"}}), "no index"},
      {ModelWith({{kIndex, R"({"weight_map":{"x":"gone"}})"}}), "no shard \"gone\""},
      {ModelWith({{kIndex, R"({"weight_map":{"x":"../up"}})"}, {"../up", "u"}}), "same folder"},
      {ModelWith({{"../up.safetensors", "u"}}), "no .safetensors file"}};
  for (const auto& [files, words] : cases) {
    hub_.Publish(files);
    ExpectError(Code::kFailedPrecondition, words);
  }
  EXPECT_TRUE(hub_.Requests(".safetensors").empty());
  EXPECT_FALSE(fs::exists(folder_ / "refs"));
}

TEST_F(HubTest, JudgesTheSettingsBeforeFetchingWeights) {
  options_.check_settings = [](const fs::path& folder, int64_t weight_bytes) {
    EXPECT_EQ(weight_bytes, CountingText().size());
    return absl::InvalidArgumentError("saw " + ReadFile(folder / "tokenizer.json").value());
  };
  ExpectError(Code::kInvalidArgument, "saw [1]");
  EXPECT_TRUE(hub_.Requests(kWeights).empty());
  options_.offline = true;
  ExpectError(Code::kUnavailable, "model.safetensors is missing", "acme/tiny@" + commit_);
}

TEST_F(HubTest, BuildsNoPathFromAMalformedReply) {
  hub_.Tamper("/main", 1, [](Reply& reply) { reply.body = R"({"sha":"../.."})"; });
  ExpectError(Code::kUnavailable, "not a model hub's");
  for (const char* body : {"<html>Sign in</html>", R"({"error":1})",
                           R"([{"type":"file","path":"config.json","size":2,"oid":"../x"}])"}) {
    hub_.Tamper(commit_, 1, [=](Reply& reply) { reply.body = body; });
    ExpectError(Code::kUnavailable, "not a model hub's");
  }
  EXPECT_FALSE(fs::exists(options_.cache));
}

TEST_F(HubTest, FetchesNoContentTwice) {
  ExpectWholeModel();
  ExpectWholeModel();
  files_["config.json"] = R"({"new":1})";
  const std::string commit = hub_.Publish(files_);
  ExpectWholeModel();
  EXPECT_EQ(ReadFile(folder_ / "refs/main").value(), commit);
  EXPECT_EQ(hub_.Requests(kWeights).size(), 1);
  EXPECT_EQ(hub_.Requests("config.json").size(), 2);
}

TEST_F(HubTest, UsesASnapshotOfPlainFilesAndRepairsATruncatedOne) {
  for (const auto& [name, content] : files_) {
    WriteFile(folder_ / "snapshots" / commit_ / name, content);
  }
  ExpectWholeModel();
  EXPECT_TRUE(hub_.Requests(kWeights).empty());
  for (int round = 0; round < 2; ++round) {  // First a plain file is cut short, then a blob.
    fs::resize_file(folder_ / "snapshots" / commit_ / kWeights, 10);
    ExpectWholeModel();
  }
}

TEST_F(HubTest, FallsBackToAWholeSnapshotOnly) {
  ExpectWholeModel();
  // A newer commit that fails half way must not hide the old one.
  hub_.Publish(ModelWith({{kWeights, "newer"}}));
  hub_.Tamper(kWeights, kAlways, [](Reply& reply) { reply = {.status = 500}; });
  ExpectWholeModel();

  hub_.GoDown();
  warnings_.clear();
  ExpectWholeModel();
  EXPECT_NE(warnings_.find("using the cached commit " + commit_), std::string::npos) << warnings_;
  EXPECT_EQ(warnings_.find("trying again"), std::string::npos) << warnings_;
  EXPECT_TRUE(Pull("acme/tiny@" + commit_) == files_);
  ExpectError(Code::kUnavailable, "cannot reach " + hub_.url(), "acme/tiny@other");
  fs::remove(fs::canonical(folder_ / "snapshots" / commit_ / kWeights));
  ExpectError(Code::kUnavailable, "cannot reach " + hub_.url());
}

TEST_F(HubTest, OfflineSendsNothingAndWantsEveryShard) {
  files_ = ModelWith({{kIndex, R"({"weight_map":{"x":"a.safetensors","y":"b.safetensors"}})"},
                      {"a.safetensors", "a"},
                      {"b.safetensors", "b"}});
  commit_ = hub_.Publish(files_);
  ExpectWholeModel();
  const size_t sent = hub_.Requests().size();
  options_.offline = true;
  ExpectWholeModel();
  fs::remove(folder_ / "snapshots" / commit_ / "b.safetensors");
  ExpectError(Code::kUnavailable, "HF_HUB_OFFLINE");
  EXPECT_EQ(hub_.Requests().size(), sent);
}

TEST_F(HubTest, OfflineWantsTheTemplateWhoeverFilledTheCache) {
  const std::string name = "chat_template.jinja";
  files_ = ModelWith({{kWeights, "w"}, {name, "template"}});
  commit_ = hub_.Publish(files_);
  ExpectWholeModel();
  options_.offline = true;
  const fs::path link = folder_ / "snapshots" / commit_ / name;
  fs::remove(link);
  ExpectError(Code::kUnavailable, name + " is missing");

  // As huggingface_hub leaves it, after a download that was cut short or filtered.
  fs::remove_all(folder_ / "trees");
  WriteFile(folder_ / "trees" / (commit_ + ".json"), R"({"format_version": 1, "files": {
      "README.md": {"size": 9}, "chat_template.jinja": {"size": 8}, "config.json": {"size": 2},
      "model.safetensors": {"size": 1}, "tokenizer.json": {"size": 3}}})");
  ExpectError(Code::kUnavailable, name + " is missing");
  WriteFile(link, "temp");
  ExpectError(Code::kUnavailable, name + " has the wrong size");
  WriteFile(link, "template");
  ExpectWholeModel();

  fs::remove_all(folder_ / "trees");
  ExpectWholeModel();
  fs::remove(link);
  fs::create_symlink("../../blobs/gone", link);
  ExpectError(Code::kUnavailable, name + " is missing");
  options_.offline = false;
  ExpectWholeModel();
}

}  // namespace
}  // namespace weft
