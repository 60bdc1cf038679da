// The loads and the columns that several suites have in common.
export const TRIP = { scenario: 'round-trip', bytes: 64 } as const;
export const LARGE = { scenario: 'flood', bytes: 1 << 20 } as const;

export const LATENCY = { p50: 'p50, µs', p99: 'p99, µs', cpu: 'CPU for each, µs' };
export const BANDWIDTH = { gigabytes: 'GB/s', cpu: 'CPU for each, µs' };
