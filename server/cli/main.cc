#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "server/cli/command.h"
#include "server/log/log.h"

int main(int argc, char** argv) {
  // A container's first process gets only the signals that it handles or, as serve does, blocks.
  if (getpid() == 1) {
    for (const int stop : {SIGINT, SIGTERM}) std::signal(stop, [](int got) { _exit(128 + got); });
  }
  // gRPC's own log repeats our errors, at length and in another format.
  setenv("GRPC_VERBOSITY", "NONE", /*overwrite=*/0);
  weft::StartCommandLog();
  const int exit_code = weft::RunCommandLine(
      {weft::RunCommand(), weft::ServeCommand(), weft::GenerateCommand(), weft::ChatCommand(),
       weft::BatchCommand(), weft::BenchCommand(), weft::InspectCommand(), weft::PullCommand()},
      argc, argv);
  weft::FlushLog();
  return exit_code;
}
