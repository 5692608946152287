// The one file that is compiled without AVX2, so that it can say when the host lacks it.
#include <cstdio>
#include <cstdlib>

namespace {

[[gnu::constructor(101)]] void RequireAvx2() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return;
  std::fputs("gpusim: this CPU has no AVX2: configure with -DWEFT_GPUSIM_AVX2=OFF\n", stderr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace
