// Gives the types of dist/lib/index.mjs, which rollup.config.js writes.
export * from './index.js';
