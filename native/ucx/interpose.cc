// Redirects some calls, most of them to the C library, in the import tables of UCX's own libraries only.
//
// UCX opens its descriptors without close-on-exec, some of them on its own thread, and Node's child
// processes inherit whatever is open. Marking them afterwards would race with a spawn, so the replacements
// add the flag. They also let PosixFiles see the shared memory that UCX makes and opens, and let UCX 1.13
// reuse a registration.
#include "ucx/ucx.h"

#ifdef RINGLANE_UCX

#include <fcntl.h>
#include <link.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include <cerrno>
#include <cstdarg>
#include <cstring>

#include "ucx/posix_files.h"
#include "ucx/registrar.h"

namespace ringlane {
namespace {

int Socket(int domain, int type, int protocol) { return socket(domain, type | SOCK_CLOEXEC, protocol); }
int Accept(int fd, sockaddr* address, socklen_t* size) { return accept4(fd, address, size, SOCK_CLOEXEC); }
int EpollCreate(int) { return epoll_create1(EPOLL_CLOEXEC); }
int EventFd(unsigned count, int flags) { return eventfd(count, flags | EFD_CLOEXEC); }
int TimerFd(int clock, int flags) { return timerfd_create(clock, flags | TFD_CLOEXEC); }
int Pipe(int fds[2]) { return pipe2(fds, O_CLOEXEC); }
int Open(const char* path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
  va_end(arguments);
  return PosixFiles::Open(path, flags | O_CLOEXEC, mode);
}

// UCX 1.13 frees a queued wire-up message while it is still sending it, if that send finds the peer gone. So
// the send succeeds, as it would have a moment sooner, and UCX learns of the end when it next reads.
ssize_t Send(int fd, const void* bytes, size_t length, int flags) {
  const ssize_t sent = send(fd, bytes, length, flags);
  return sent < 0 && (errno == EPIPE || errno == ECONNRESET) ? ssize_t(length) : sent;
}

// Before 1.19, UCX crashes as it cleans up after a key that fails to unpack, as one does whose owner has
// gone. It does survive a key that is unreachable, and then refuses to give a pointer for it.
ucs_status_t UnpackKey(uct_component_h component, const void* packed, uct_rkey_bundle_t* key) {
  return ucx.uct_rkey_unpack(component, packed, key) == UCS_OK ? UCS_OK : UCS_ERR_UNREACHABLE;
}

thread_local bool creating_worker = false;

// UCX passes over a device's atomics unless they include and, or, xor and swap, which plain verbs lack.
// ringlane only ever adds, and compares and swaps.
ucs_status_t QueryInterface(uct_iface_h interface, uct_iface_attr_t* attributes) {
  const ucs_status_t status = ucx.uct_iface_query(interface, attributes);
  constexpr uint64_t kNeeded = UCS_BIT(UCT_ATOMIC_OP_ADD) | UCS_BIT(UCT_ATOMIC_OP_CSWAP);
  auto& atomics = attributes->cap.atomic64;
  if (status == UCS_OK && creating_worker && (atomics.fop_flags & kNeeded) == kNeeded)
    atomics.op_flags = atomics.fop_flags = UCS_MASK(UCT_ATOMIC_OP_LAST);
  return status;
}

void* Replacement(std::string_view name) {
  if (name == "socket") return reinterpret_cast<void*>(Socket);
  if (name == "accept") return reinterpret_cast<void*>(Accept);
  if (name == "send") return reinterpret_cast<void*>(Send);
  if (name == "epoll_create") return reinterpret_cast<void*>(EpollCreate);
  if (name == "eventfd") return reinterpret_cast<void*>(EventFd);
  if (name == "timerfd_create") return reinterpret_cast<void*>(TimerFd);
  if (name == "pipe") return reinterpret_cast<void*>(Pipe);
  if (name == "open" || name == "open64") return reinterpret_cast<void*>(Open);
  if (name == "shm_open") return reinterpret_cast<void*>(PosixFiles::OpenShared);
  if (name == "uct_rkey_unpack") return reinterpret_cast<void*>(UnpackKey);
  if (name == "uct_iface_query") return reinterpret_cast<void*>(QueryInterface);
  if (name == "uct_md_mem_reg") return reinterpret_cast<void*>(UcxRegistration::Register);
  if (name == "uct_md_mem_dereg") return reinterpret_cast<void*>(UcxRegistration::Deregister);
  return nullptr;
}

int Redirect(dl_phdr_info* library, size_t, void*) {
  const char* name = library->dlpi_name;
  if (!strstr(name, "libucs.so") && !strstr(name, "libuct.so") && !strstr(name, "libucp.so")) return 0;
  const uintptr_t base = library->dlpi_addr, page = getpagesize();
  uintptr_t tags[DT_NUM] = {}, read_only_start = 0, read_only_end = 0;
  for (int i = 0; i < library->dlpi_phnum; i++) {
    const Elf64_Phdr& segment = library->dlpi_phdr[i];
    if (segment.p_type == PT_GNU_RELRO) {
      read_only_start = (base + segment.p_vaddr) & -page;
      read_only_end = (base + segment.p_vaddr + segment.p_memsz) & -page;
    } else if (segment.p_type == PT_DYNAMIC) {
      for (auto* entry = reinterpret_cast<Elf64_Dyn*>(base + segment.p_vaddr); entry->d_tag; entry++) {
        if (entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
      }
    }
  }
  // glibc has made these addresses absolute; musl has not.
  const auto address = [&](int tag) { return tags[tag] < base ? base + tags[tag] : tags[tag]; };
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(address(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
  void* const read_only = reinterpret_cast<void*>(read_only_start);
  if (mprotect(read_only, read_only_end - read_only_start, PROT_READ | PROT_WRITE) != 0) return 0;
  for (const auto& [table, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
    const auto* relocations = reinterpret_cast<const Elf64_Rela*>(address(table));
    for (size_t i = 0; i < tags[size] / sizeof(Elf64_Rela); i++) {
      void* replacement = Replacement(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name);
      if (replacement) *reinterpret_cast<void**>(base + relocations[i].r_offset) = replacement;
    }
  }
  mprotect(read_only, read_only_end - read_only_start, PROT_READ);
  return 0;
}

}  // namespace

ucs_status_t CreateWorker(ucp_context_h context, const ucp_worker_params_t& params, ucp_worker_h* worker) {
  creating_worker = true;
  const ucs_status_t status = ucx.ucp_worker_create(context, &params, worker);
  creating_worker = false;
  return status;
}

void InterposeUcx() { dl_iterate_phdr(Redirect, nullptr); }

}  // namespace ringlane

#endif
