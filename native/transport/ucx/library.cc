#include "transport/ucx/ucx.h"

#ifdef RINGLANE_UCX

#include <dlfcn.h>
#include <ucs/debug/log_def.h>

#include <cstdarg>
#include <mutex>
#include <sstream>

#include "transport/ucx/environment.h"
#include "transport/ucx/library.h"

namespace ringlane {

UcxFunctions ucx;

namespace {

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

void* Symbol(void* library, const char* name) {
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
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_NODELETE);
  if (!library) throw std::runtime_error(dlerror());
#define RINGLANE_RESOLVE(name) ucx.name = reinterpret_cast<decltype(ucx.name)>(Symbol(library, #name));
  RINGLANE_UCX_FUNCTIONS(RINGLANE_RESOLVE)
  if (!getenv("UCX_LOG_LEVEL")) {
    reinterpret_cast<void (*)(ucs_log_func_t)>(Symbol(library, "ucs_log_push_handler"))(OnLog);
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
  std::string text(32 * 1024, '\0');
  FILE* stream = fmemopen(text.data(), text.size() - 1, "w");
  if (!stream) throw std::bad_alloc();
  print(stream);
  fclose(stream);
  return text.c_str();
}

UcxContext MakeUcxContext(const std::string& settings) {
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
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
  ucp_context_h context;
  CheckUcx(ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, read, &context), "start");
  return UcxContext(context, ucx.ucp_cleanup);
}

std::string DescribeUcx(const std::string& settings) {
  const UcxContext context = MakeUcxContext(settings);
  return CapturePrint([&](FILE* stream) { ucx.ucp_context_print_info(context.get(), stream); });
}

}  // namespace ringlane

#endif
