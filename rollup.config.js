// Joins the compiled modules into the few files that the package carries, because Node takes several times as long to
// load them one by one. Rollup leaves each `const` as it is, so V8 still folds them.
const bundle = (input) => ({
  input,
  external: [/^node:/, 'piscina'],
  treeshake: false,
  output: { dir: 'dist/lib', chunkFileNames: 'shared-[name].js', minifyInternalExports: false },
});

export default [
  bundle({ index: 'dist/src/index.js', cli: 'dist/src/cli/main.js' }),
  bundle({ leader: 'dist/src/cli/leader.js' }),
  bundle({ progress: 'dist/workers/progress.js' }),
  bundle({ handler: 'dist/workers/handler.js' }),
];
