#include <cstdlib>

#include "server/cli/command.h"
#include "server/log/log.h"

int main(int argc, char** argv) {
  // gRPC's own log repeats our errors, at length and in another format.
  setenv("GRPC_VERBOSITY", "NONE", /*overwrite=*/0);
  weft::ConfigureLogging(weft::LogFormat::kPlain, weft::LogLevel::kInfo);
  return weft::RunCommandLine({weft::ServeCommand(), weft::GenerateCommand(), weft::ChatCommand(),
                               weft::BenchCommand(), weft::InspectCommand(), weft::PullCommand()},
                              argc, argv);
}
