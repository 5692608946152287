// How files are fetched, and what happens when that goes wrong.
#include <fcntl.h>
#include <sys/file.h>

#include "tests/runtime/hub/hub_fixture.h"

namespace weft {
namespace {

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
