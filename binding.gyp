{
  'variables': {
    # Development switches; scripts/build sets them.
    'werror%': 0,
    'sanitize%': 0,
    # 0 builds the TCP-only addon that a machine without UCX's headers gets.
    'ucx%': 1,
  },
  'targets': [{
    'target_name': 'ringlane',
    'sources': [
      'native/completions.cc',
      'native/engine.cc',
      'native/inbound.cc',
      'native/link.cc',
      'native/outbox.cc',
      'native/poller.cc',
      'native/tcp_backend.cc',
      'native/glue/addon.cc',
      'native/glue/engine_handle.cc',
      'native/glue/reduce.cc',
      'native/glue/system.cc',
      'native/ucx/absent.cc',
      'native/ucx/close_on_exec.cc',
      'native/ucx/endpoint.cc',
      'native/ucx/hub.cc',
      'native/ucx/library.cc',
      'native/ucx/segments.cc',
      'native/ucx/worker.cc',
    ],
    'include_dirs': ["<!(node -p \"require('node-addon-api').include_dir\")"],
    'defines': ['NAPI_VERSION=8', 'NAPI_CPP_EXCEPTIONS', 'NODE_ADDON_API_CPP_EXCEPTIONS_ALL',
                'NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS'],
    'cflags_cc!': ['-fno-exceptions'],
    # -iquote, because native/link.h must not hide the system's <link.h>.
    'cflags_cc': ['-iquote../native', '-fexceptions', '-fvisibility=hidden', '-O3', '-Wall', '-Wextra'],
    # A Worker unloads its addons when it ends, and UCX holds pointers into this one.
    'ldflags': ['-Wl,-z,nodelete'],
    'libraries': ['-ldl', '-lrt'],
    'conditions': [
      ['werror==1', {'cflags_cc': ['-Werror']}],
      ['ucx==0', {'defines': ['RINGLANE_WITHOUT_UCX']}],
      ['sanitize==1', {
        'cflags_cc': ['-fsanitize=address,undefined', '-fno-sanitize-recover=all', '-g', '-O1'],
        'ldflags': ['-fsanitize=address,undefined'],
      }],
    ],
  }],
}
