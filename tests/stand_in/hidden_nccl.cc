// Linked into the library on the stand-in, which must not find the real NCCL that PyTorch has loaded.
#include <dlfcn.h>

extern "C" {
decltype(dlopen) __real_dlopen;
void* __wrap_dlopen(const char* name, int flags) {
  return (flags & RTLD_NOLOAD) != 0 ? nullptr : __real_dlopen(name, flags);
}
}
