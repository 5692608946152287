#include "runtime/hub/hub.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "gtest/gtest.h"
#include "runtime/base/files.h"
#include "tests/runtime/hub/mock_hub.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Code = absl::StatusCode;
using Reply = MockHub::Reply;

constexpr int kAlways = 1000;
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
// From `printf {} | git hash-object --stdin`, and FIPS 180's SHA-256 of a million letters a.
constexpr const char* kConfigHash = "9e26dfeeb6e641a33dae4961196235bdb965b21b";
constexpr const char* kWeightsHash =
    "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";

MockHub::Files ModelWith(MockHub::Files files) {
  files.insert({{"config.json", "{}"}, {"tokenizer.json", "[1]"}});
  return files;
}

// No two stretches are alike, so bytes that are written at the wrong place are noticed.
std::string CountingText() {
  std::string text;
  for (int i = 0; text.size() < 100'000; ++i) text += std::to_string(i);
  return text;
}

void WriteFile(const fs::path& path, const std::string& content) {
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
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(resolved->folder)) {
      if (entry.is_directory()) continue;
      files[entry.path().lexically_relative(resolved->folder)] = ReadFile(entry.path()).value();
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

TEST_F(HubTest, LocalPathsNeverReachTheHub) {
  const ResolvedModel model = ResolveModel("tests/runtime/hub/", options_).value();
  EXPECT_EQ(model.folder, "tests/runtime/hub/");
  EXPECT_EQ(model.name, "hub");
  EXPECT_EQ(model.commit, "");
  for (const char* path : {"", "tiny", "./tiny", "../tiny", "/tiny", "~/tiny", "a/b/c", "acme/",
                           "tests/tiny", "acme/my model", "acme/a--b", "acme/..", "a/b?c"}) {
    ExpectError(Code::kNotFound, "no such folder", path);
  }
  for (const char* revision : {"", "../../x", "/x", "a/../b", "a b"}) {
    ExpectError(Code::kInvalidArgument, "after @", std::string("acme/tiny@") + revision);
  }
  ExpectError(Code::kInvalidArgument, "is a file", "CMakeLists.txt");
  EXPECT_TRUE(hub_.Requests().empty());
}

TEST_F(HubTest, FillsTheStandardLayoutAndReportsProgress) {
  PublishKnownHashes();
  std::vector<DownloadProgress> reports;
  options_.on_progress = [&](const DownloadProgress& report) { reports.push_back(report); };
  const ResolvedModel model = ResolveModel("acme/tiny@refs/pr/1", options_).value();
  EXPECT_EQ(model.name, "acme/tiny");
  EXPECT_EQ(model.commit, commit_);
  EXPECT_EQ(model.folder, folder_ / "snapshots" / commit_);
  EXPECT_EQ(hub_.Requests("/revision/refs%2Fpr%2F1").size(), 1);
  EXPECT_EQ(ReadFile(folder_ / "refs/refs/pr/1").value(), commit_);
  EXPECT_EQ(fs::read_symlink(model.folder / "config.json"), fs::path("../../blobs") / kConfigHash);
  EXPECT_EQ(fs::read_symlink(model.folder / kWeights), fs::path("../../blobs") / kWeightsHash);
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
      {{{"tiny.Q4_0.gguf", "g"}}, "does not read GGUF"},
      {{{"adapter_config.json", "{}"}, {"adapter_model.safetensors", "a"}}, "adapters"},
      {ModelWith({{"adapter_config.json", "{}"}, {"adapter_model.safetensors", "a"}}), "adapters"},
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
  options_.check_settings = [](const fs::path& folder) {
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

TEST_F(HubTest, ResumesForAsLongAsBytesArrive) {
  options_.max_attempts = 1;
  hub_.Tamper(kWeights, 3, [](Reply& reply) { reply.cut_after = 1000; });
  ExpectWholeModel();
  EXPECT_EQ(RangeStarts(), (std::vector<int64_t>{0, 1000, 2000, 3000}));
}

TEST_F(HubTest, StartsOverIfTheServerIgnoresRanges) {
  hub_.Tamper(kWeights, kAlways, [&](Reply& reply) { reply = {.body = files_[kWeights]}; });
  hub_.Tamper(kWeights, 5, [](Reply& reply) { reply.cut_after = 1000; });
  ExpectError(Code::kUnavailable, "cannot reach");
  ExpectWholeModel();
  EXPECT_EQ(RangeStarts(), (std::vector<int64_t>{0, 1000, 1000, 1000, 1000, 1000}));
}

TEST_F(HubTest, LeavesAStalledTransfer) {
  options_.stall_timeout = std::chrono::milliseconds(300);
  hub_.Tamper(kWeights, 1, [](Reply& reply) {
    reply.cut_after = 1000;
    reply.hang = true;
  });
  ExpectWholeModel();
  EXPECT_NE(warnings_.find("stopped sending"), std::string::npos) << warnings_;
}

TEST_F(HubTest, CancellingKeepsWhatArrived) {
  PublishKnownHashes();
  hub_.Tamper(kWeights, 1, [](Reply& reply) {
    reply.cut_after = 1000;
    reply.hang = true;
  });
  options_.is_cancelled = [&] {
    std::error_code error;
    return fs::file_size((folder_ / "blobs" / kWeightsHash) += ".incomplete", error) == 1000;
  };
  ExpectError(Code::kCancelled, "interrupted");
  EXPECT_FALSE(fs::exists(folder_ / "snapshots" / commit_ / kWeights));
  options_.is_cancelled = nullptr;
  ExpectWholeModel();
  EXPECT_EQ(RangeStarts(), (std::vector<int64_t>{0, 1000}));
}

TEST_F(HubTest, NeverKeepsWrongContent) {
  const MockHub::Change faults[] = {[](Reply& reply) { reply.body[1] ^= 1; },
                                    [](Reply& reply) { reply.body += "x"; },
                                    [](Reply& reply) { reply.body.pop_back(); }};
  for (const std::string name : {kWeights, "config.json"}) {
    for (const MockHub::Change& fault : faults) {
      fs::remove_all(folder_);
      hub_.Tamper(name, 3, fault);
      ExpectError(Code::kDataLoss, name + " does not match the hash");
      ExpectWholeModel();
    }
  }
}

TEST_F(HubTest, ReplacesADamagedPartialFile) {
  PublishKnownHashes();
  for (const size_t size : {10, 1'000'000, 1'000'010}) {
    fs::remove_all(folder_);
    WriteFile((folder_ / "blobs" / kWeightsHash) += ".incomplete", std::string(size, 'b'));
    ExpectWholeModel();
  }
}

TEST_F(HubTest, RetriesABusyHubAndThenGivesUp) {
  hub_.Tamper("/main", 7, [](Reply& reply) { reply = {.status = 503, .body = "busy"}; });
  hub_.Tamper(kWeights, 3, [](Reply& reply) { reply = {.status = 429, .body = "slow down"}; });
  ExpectError(Code::kUnavailable, "HTTP 503");
  EXPECT_EQ(hub_.Requests().size(), 4);
  ExpectWholeModel();
}

TEST_F(HubTest, WaitsAsLongAsARateLimitSays) {
  const auto limit = [&](const std::string& header) {
    hub_.Tamper("/main", 1,
                [=](Reply& reply) { reply = {.status = 429, .headers = header + "\r\n"}; });
    warnings_.clear();
  };
  options_.is_cancelled = [&] { return !warnings_.empty(); };
  for (const auto& [header, wait] :
       {std::pair(R"(RateLimit: "api";r=0;t=300)", "in 301 s\n"),
        {R"(ratelimit: "pages";r=3;t=90, "api"; r=0; t=7)", "in 8 s\n"},
        {R"(RateLimit: "api";r=0;t=99999)", "in 301 s\n"},
        {R"(RateLimit: "api";r=10;t=55)", "trying again\n"},
        {"Retry-After: 200", "in 200 s\n"}}) {
    limit(header);
    ExpectError(Code::kCancelled, "interrupted");
    EXPECT_TRUE(warnings_.ends_with(wait)) << header << ": " << warnings_;
  }
  options_.is_cancelled = nullptr;
  limit(R"(RateLimit: "api";r=0;t=0)");
  const auto start = std::chrono::steady_clock::now();
  ExpectWholeModel();
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::seconds(1));
}

TEST_F(HubTest, ExplainsRefusalsWithoutRetrying) {
  const auto refuse = [&](const std::string& suffix, int status, const std::string& code) {
    hub_.Tamper(suffix, 1, [=](Reply& reply) {
      reply = {.status = status, .headers = "X-Error-Code: " + code + "\r\n"};
    });
  };
  ExpectError(Code::kNotFound, "check the spelling", "acme/tyni");
  refuse("/v9", 404, "RevisionNotFound");
  ExpectError(Code::kNotFound, "no such branch", "acme/tiny@v9");
  refuse("tokenizer.json", 401, "GatedRepo");
  ExpectError(Code::kPermissionDenied, "acme/tiny is gated");
  hub_.Tamper(commit_, 1, [](Reply& reply) {
    reply.body = R"([{"type":"file","path":"model.safetensors","size":9,"lfs":{"oid":"****"}}])";
  });
  ExpectError(Code::kPermissionDenied, "acme/tiny is gated");
  options_.token = "hf_expired";
  refuse("/main", 401, "");
  ExpectError(Code::kPermissionDenied, "HF_TOKEN is valid");
  options_.token = "hf_a\r\nX: y";
  ExpectError(Code::kInvalidArgument, "HF_TOKEN must be printable");
  EXPECT_EQ(warnings_, "");
}

TEST_F(HubTest, NamesACacheThatCannotBeWritten) {
  WriteFile(options_.cache, "a file where a folder should be");
  ExpectError(Code::kFailedPrecondition, "set HF_HOME");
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

TEST_F(HubTest, TheTokenFollowsRedirectsOnlyWithinTheHub) {
  MockHub storage;
  storage.Tamper("/blob", 1, [&](Reply& reply) { reply = {.body = files_[kWeights]}; });
  hub_.Tamper(kWeights, 1,
              [](Reply& reply) { reply = {.status = 307, .headers = "Location: /moved\r\n"}; });
  hub_.Tamper("/moved", 1, [&](Reply& reply) {
    reply = {.status = 302, .headers = "Location: " + storage.url() + "/blob\r\n", .body = "Found"};
  });
  options_.token = "hf_secret";
  ExpectWholeModel();
  for (const MockHub::Request& request : hub_.Requests()) {
    EXPECT_EQ(request.authorization, "Bearer hf_secret") << request.target;
  }
  ASSERT_EQ(storage.Requests().size(), 1);
  EXPECT_EQ(storage.Requests()[0].authorization, "");
}

TEST_F(HubTest, HonoursTheProxyVariables) {
  MockHub proxy;
  proxy.Publish(files_);
  setenv("http_proxy", proxy.url().c_str(), 1);
  ExpectWholeModel();
  EXPECT_TRUE(hub_.Requests().empty());
  EXPECT_TRUE(proxy.Requests().at(0).target.starts_with(hub_.url()));
  setenv("no_proxy", "127.0.0.1", 1);
  ExpectWholeModel();
  EXPECT_FALSE(hub_.Requests().empty());
}

TEST_F(HubTest, WaitsForWhoeverHoldsTheLock) {
  PublishKnownHashes();
  const fs::path path = (options_.cache / ".locks/models--acme--tiny" / kWeightsHash) += ".lock";
  WriteFile(path, "");
  const int lock = open(path.c_str(), O_RDWR);
  ASSERT_EQ(flock(lock, LOCK_EX), 0);
  options_.on_warning = [&](const std::string&) {
    WriteFile(folder_ / "blobs" / kWeightsHash, files_[kWeights]);
    close(lock);
  };
  ExpectWholeModel();
  EXPECT_TRUE(hub_.Requests(kWeights).empty());
}

TEST_F(HubTest, ConcurrentPullsShareOneDownload) {
  options_.on_warning = nullptr;
  {
    std::jthread pulls[6];
    for (std::jthread& pull : pulls) pull = std::jthread([this] { ExpectWholeModel(); });
  }
  EXPECT_EQ(hub_.Requests(kWeights).size(), 1);
}

TEST_F(HubTest, ReadsTheEnvironmentAsHuggingFaceDoes) {
  setenv("HOME", root_.c_str(), 1);
  WriteFile(root_ / ".cache/huggingface/token", "hf_saved\n");
  HubOptions options = HubOptions::FromEnvironment();
  EXPECT_EQ(options.endpoint, "https://huggingface.co");
  EXPECT_EQ(options.cache, root_ / ".cache/huggingface/hub");
  EXPECT_EQ(options.token, "hf_saved");
  EXPECT_FALSE(options.offline);

  setenv("HF_TOKEN", "hf_given", 1);
  setenv("HF_ENDPOINT", (hub_.url() + "/").c_str(), 1);
  setenv("HF_HUB_OFFLINE", "True", 1);
  setenv("HF_HUB_DOWNLOAD_TIMEOUT", "7", 1);
  setenv("REQUESTS_CA_BUNDLE", "ours.pem", 1);
  options = HubOptions::FromEnvironment();
  EXPECT_EQ(options.token, "hf_given");
  EXPECT_EQ(options.endpoint, hub_.url());
  EXPECT_TRUE(options.offline);
  EXPECT_EQ(options.stall_timeout.count(), 7000);
  EXPECT_EQ(options.ca_file, "ours.pem");

  const std::pair<const char*, const char*> stronger_and_stronger[] = {
      {"XDG_CACHE_HOME", "x/huggingface/hub"}, {"HF_HOME", "x/hub"}, {"HF_HUB_CACHE", "x"}};
  for (const auto& [name, cache] : stronger_and_stronger) {
    setenv(name, "~/x", 1);
    EXPECT_EQ(HubOptions::FromEnvironment().cache, root_ / cache);
  }
}

}  // namespace
}  // namespace weft
