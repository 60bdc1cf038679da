// For scripts/test-arm64. With an old size of 0, Linux's mremap maps shared memory a second time, and QEMU's
// refuses. This one does that through /proc, which takes root.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

extern "C" void* mremap(void* source, size_t old_size, size_t size, int flags, ...) noexcept {
  if (old_size > 0) return reinterpret_cast<void*>(syscall(SYS_mremap, source, old_size, size, flags));
  const size_t address = reinterpret_cast<size_t>(source);
  size_t start = 0, end = 0, offset = 0;
  FILE* maps = fopen("/proc/self/maps", "re");
  while (end <= address && fscanf(maps, "%zx-%zx %*s %zx%*[^\n]", &start, &end, &offset) == 3) continue;
  fclose(maps);
  char path[64];
  snprintf(path, sizeof path, "/proc/self/map_files/%zx-%zx", start, end);
  const int file = open(path, O_RDWR | O_CLOEXEC);
  void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset + address - start);
  close(file);
  return mapped;
}
