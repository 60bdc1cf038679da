#include "ucx/ucx.h"

#ifdef RINGLANE_UCX

#include <dlfcn.h>
#include <ucs/debug/log_def.h>

#include <cstdarg>
#include <mutex>
#include <sstream>

#include "ucx/environment.h"
#include "ucx/library.h"

namespace ringlane {

UcxFunctions ucx;

namespace {

void* library;
thread_local std::string logged_error;

// A dying peer makes UCX log errors that the application gets as ERR_PEER_LOST, so only fatal ones print.
ucs_log_func_rc_t OnLog(const char*, unsigned, const char*, ucs_log_level_t level,
                        const ucs_log_component_config_t*, const char* format, va_list arguments) {
  if (level == UCS_LOG_LEVEL_FATAL) return UCS_LOG_FUNC_RC_CONTINUE;
  if (logged_error.empty()) {
    char text[400];
    vsnprintf(text, sizeof text, format, arguments);
    logged_error = text;
  }
  return UCS_LOG_FUNC_RC_STOP;
}

void* Symbol(const char* name) {
  if (void* symbol = dlsym(library, name)) return symbol;
  throw std::runtime_error(std::string("this UCX lacks ") + name + "; version 1.13 or later is needed");
}

}  // namespace

UcxLibraryInfo LoadUcx(const std::string& file) {
  static std::mutex mutex;
  static UcxLibraryInfo info;
  const std::lock_guard lock(mutex);
  if (!info.path.empty()) return info;

  // UCX reads these as it loads. Left alone it takes SIGSEGV from V8, swallows SIGHUP, patches the
  // allocator, logs to stdout, starts a thread for its monitoring file system, and loads the cma
  // transport, which lets any process of the user trace this one.
  const TemporaryEnvironment environment{
      "UCX_ERROR_SIGNALS=", "UCX_DEBUG_SIGNO=0", "UCX_MEM_EVENTS=no",          "UCX_LOG_FILE=stderr",
      "UCX_VFS_ENABLE=no",  "UCX_MODULES=^cma",  "UCX_WARN_UNUSED_ENV_VARS=no"};
  library = dlopen(file.c_str(), RTLD_LAZY | RTLD_NODELETE);
  if (!library) throw std::runtime_error(dlerror());
#define RINGLANE_RESOLVE(name) ucx.name = reinterpret_cast<decltype(ucx.name)>(Symbol(#name));
  RINGLANE_UCX_FUNCTIONS(RINGLANE_RESOLVE)
  if (!getenv("UCX_LOG_LEVEL")) {
    reinterpret_cast<void (*)(ucs_log_func_t)>(Symbol("ucs_log_push_handler"))(OnLog);
  }
  InterposeUcx();
  Dl_info place;
  dladdr(reinterpret_cast<void*>(ucx.ucp_init_version), &place);
  return info = {ucx.ucp_get_version_string(), place.dli_fname};
}

void CheckUcx(ucs_status_t status, const std::string& doing) {
  const std::string logged = std::exchange(logged_error, {});
  if (status == UCS_OK) return;
  throw std::runtime_error("UCX could not " + doing + ": " + ucx.ucs_status_string(status) +
                           (logged.empty() ? "" : " (" + logged + ")"));
}

std::string CapturePrint(const std::function<void(FILE*)>& print) {
  char* text;
  size_t length;
  FILE* stream = open_memstream(&text, &length);
  if (!stream) throw std::bad_alloc();
  print(stream);
  fclose(stream);
  const std::unique_ptr<char, void (*)(void*)> owner(text, free);
  return {text, length};
}

UcxContext MakeUcxContext(const std::string& settings, uint32_t features) {
  ucp_config_t* read;
  CheckUcx(ucx.ucp_config_read(nullptr, nullptr, &read), "read the UCX_* variables");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(read, ucx.ucp_config_release);
  std::istringstream lines(settings);
  for (std::string line; std::getline(lines, line);) {
    const size_t equals = line.find('=');
    const ucs_status_t status =
        ucx.ucp_config_modify(read, line.substr(1, equals - 1).c_str(), &line[equals + 1]);
    CheckUcx(line[0] == '!' ? status : UCS_OK, "accept the setting " + line.substr(1));
  }
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  params.features = UCP_FEATURE_AM;
  if (!(features & ucx_feature::Polled)) params.features |= UCP_FEATURE_WAKEUP;
  if (features & ucx_feature::Rma) params.features |= UCP_FEATURE_RMA | UCP_FEATURE_AMO64;
  // Memory is deregistered on whichever thread frees it.
  params.mt_workers_shared = (features & ucx_feature::Rma) != 0;
  ucp_context_h context;
  CheckUcx(ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, read, &context), "start");
  return UcxContext(context, ucx.ucp_cleanup);
}

std::string PackKey(ucp_context_h context, ucp_mem_h memory) {
  void* packed;
  size_t length;
  CheckUcx(ucx.ucp_rkey_pack(context, memory, &packed, &length), "pack a key");
  const std::unique_ptr<void, void (*)(void*)> owner(packed, ucx.ucp_rkey_buffer_release);
  return {static_cast<const char*>(packed), length};
}

std::string DescribeUcxSettings() {
  // Later versions take a filter too, and earlier ones ignore it.
  using Print = void (*)(FILE*, const char* prefix, int flags, void* tables, const char* filter);
  const auto print = reinterpret_cast<Print>(Symbol("ucs_config_parser_print_all_opts"));
  void* tables = Symbol("ucs_config_global_list");
  const int flags = UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_DOC | UCS_CONFIG_PRINT_HIDDEN;
  return CapturePrint([&](FILE* stream) { print(stream, "UCX_", flags, tables, nullptr); });
}

std::string DescribeUcx(const std::string& settings) {
  const UcxContext context = MakeUcxContext(settings);
  return CapturePrint([&](FILE* stream) { ucx.ucp_context_print_info(context.get(), stream); });
}

}  // namespace ringlane

#endif
