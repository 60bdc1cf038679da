// The loads, the options and the columns that several suites have in common.
export const TRIP = { scenario: 'round-trip', bytes: 64 } as const;
export const LARGE = { scenario: 'flood', bytes: 1 << 20 } as const;

/** A row of ringlane's that names no transport has the default, `shm`. */
export const UCX = { transport: 'ucx' } as const;
export const NO_ASSIST = { ...UCX, assist: false } as const;
export const TCP = { transport: 'tcp' } as const;

export const LATENCY = { p50: 'p50, µs', p99: 'p99, µs', cpu: 'CPU for each, µs' };
export const BANDWIDTH = { gigabytes: 'GB/s', cpu: 'CPU for each, µs' };
