// Joins the compiled modules into the few files that the package carries, because Node takes several times as long to
// load them one by one. Rollup leaves each `const` as it is, so V8 still folds them.
import { writeFileSync } from 'node:fs';

const bundle = (input, output = { chunkFileNames: 'shared-[name].js' }, plugins = []) => ({
  input,
  external: [/^node:/, 'piscina'],
  treeshake: false,
  plugins,
  output: { dir: 'dist/lib', minifyInternalExports: false, ...output },
});

const COMMONJS = { format: 'cjs', entryFileNames: '[name].cjs' };
const forCommonJs = {
  // Rollup's own looks for a `document` first, which jsdom has.
  resolveImportMeta: (name) => (name === 'url' ? "require('node:url').pathToFileURL(__filename).href" : null),
  // The types describe index.cjs, so TypeScript must take them for CommonJS.
  writeBundle: () => writeFileSync('dist/types/package.json', '{ "type": "commonjs" }\n'),
};

export default [
  // Node takes this one for both `require` and `import`, so that they share their state. Bundlers take index.js.
  bundle({ index: 'dist/src/index.js' }, COMMONJS, [forCommonJs]),
  bundle({ index: 'dist/src/index.js', cli: 'dist/src/cli/main.js' }),
  bundle({ leader: 'dist/src/cli/leader.js' }),
  bundle({ progress: 'dist/workers/progress.js' }),
  // Yarn's Plug'n'Play resolves `require` in a thread, but not always `import`.
  bundle({ handler: 'dist/workers/handler.js' }, COMMONJS),
];
