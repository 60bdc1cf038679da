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
    'sources': ['native/unity/binding.cc', 'native/unity/engine.cc'],
    'include_dirs': ["<!(node -p \"require('node-addon-api').include_dir\")"],
    'defines': ['NAPI_VERSION=8', 'NAPI_CPP_EXCEPTIONS', 'NODE_ADDON_API_CPP_EXCEPTIONS_ALL',
                'NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS'],
    'cflags_cc!': ['-fno-exceptions'],
    'cflags_cc': ['-iquote../native', '-fexceptions', '-fvisibility=hidden', '-O3', '-Wall', '-Wextra'],
    # A Worker unloads its addons when it ends, and UCX holds pointers into this one. A function that the runtime
    # lacks must fail the load, and not abort the process at its first call.
    'ldflags': ['-Wl,-z,nodelete', '-Wl,-z,now'],
    'libraries': ['-ldl', '-lrt'],
    'conditions': [
      ['werror==1', {'cflags_cc': ['-Werror']}],
      ['ucx==0', {'defines': ['RINGLANE_WITHOUT_UCX']}],
      ['sanitize==1', {
        'cflags_cc': ['-fsanitize=address,undefined', '-fno-sanitize-recover=all', '-g1', '-O1', '-fno-omit-frame-pointer'],
        'ldflags': ['-fsanitize=address,undefined'],
      }],
    ],
  }],
}
