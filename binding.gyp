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
      'native/binding/addon.cc',
      'native/binding/engine_handle.cc',
      'native/binding/memory.cc',
      'native/binding/system.cc',
      'native/collective/reduce.cc',
      'native/engine/completions.cc',
      'native/engine/engine.cc',
      'native/engine/link.cc',
      'native/engine/poller.cc',
      'native/memory/mapping.cc',
      'native/protocol/inbound.cc',
      'native/protocol/outbox.cc',
      'native/transport/shm/peer_ring.cc',
      'native/transport/shm/ring_backend.cc',
      'native/transport/shm/ring_hub.cc',
      'native/transport/shm/segments.cc',
      'native/transport/tcp/tcp_backend.cc',
      'native/transport/ucx/absent.cc',
      'native/transport/ucx/endpoint.cc',
      'native/transport/ucx/hub.cc',
      'native/transport/ucx/interpose.cc',
      'native/transport/ucx/library.cc',
      'native/transport/ucx/registration.cc',
      'native/transport/ucx/worker.cc',
    ],
    'include_dirs': ["<!(node -p \"require('node-addon-api').include_dir\")"],
    'defines': ['NAPI_VERSION=8', 'NAPI_CPP_EXCEPTIONS', 'NODE_ADDON_API_CPP_EXCEPTIONS_ALL',
                'NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS'],
    'cflags_cc!': ['-fno-exceptions'],
    'cflags_cc': ['-iquote../native', '-fexceptions', '-fvisibility=hidden', '-O3', '-Wall', '-Wextra'],
    # A Worker unloads its addons when it ends, and UCX holds pointers into this one.
    'ldflags': ['-Wl,-z,nodelete'],
    'libraries': ['-ldl', '-lrt'],
    'conditions': [
      ['werror==1', {'cflags_cc': ['-Werror']}],
      ['ucx==0', {'defines': ['RINGLANE_WITHOUT_UCX']}],
      ['sanitize==1', {
        'cflags_cc': ['-fsanitize=address,undefined', '-fno-sanitize-recover=all', '-g', '-O1', '-fno-omit-frame-pointer'],
        'ldflags': ['-fsanitize=address,undefined'],
      }],
    ],
  }],
}
